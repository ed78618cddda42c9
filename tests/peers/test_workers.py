import contextlib
import importlib.util
import os
import sys
import tempfile
import unittest
from pathlib import Path

from peers.interface import Places, Side, Workload
from peers.measure import SlowVariants, measure
from peers.remote import Remote


@unittest.skipUnless(importlib.util.find_spec("numpy"), "NumPy is not installed")
class Workers(unittest.TestCase):
    def test_planted_faults_are_caught(self):
        path = {"PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])}
        side = Side("planted", "planted_side", python=sys.executable, environment=path)
        workload = Workload("small", "linear", tokens=40, n=8, k=64, format="int4", group_size=32)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with contextlib.closing(Remote(side, Places(folder, folder), folder)) as remote:
                row = measure(workload, 1, [remote], SlowVariants(folder, {}, False), 1)
        right, lost, nan, raises, exits = row.attempts
        self.assertEqual([row.agrees(attempt) for attempt in row.attempts], [True, False, False, False, False])
        self.assertLess(right.error, 1e-6)
        self.assertEqual((right.seconds, lost.error, nan.error), (1e-3, 1, None))
        self.assertIn("ValueError: cannot reshape", raises.failure)
        self.assertIn("ended with status 3", exits.failure)
