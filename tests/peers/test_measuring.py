"""The order of a row's requests, with scripted sides in place of processes. Their times are in milliseconds."""

import tempfile
import unittest
from pathlib import Path

from peers.interface import Side, Unavailable, Workload
from peers.measure import SlowVariants, measure
from peers.remote import Failed


class Scripted:
    process = True

    def __init__(self, name, log, **variants):
        self.side, self.log, self.variants = Side(name, "", ours=name == "inferop"), log, variants

    def ask(self, method, *arguments):
        self.log.append((method, self.side.name, *arguments))
        if method == "screen":
            found = self.variants[arguments[0]]
            if isinstance(found, Exception):
                raise found
            return {"error": 0.001, "seconds": found / 1000, "bits": 16, "copies": 4, "tolerance": 0.03}
        if method == "time":
            return self.variants[arguments[0]] / 1000
        return {"begin": list(self.variants), "probe": [[0.0005], [], []]}.get(method)


class Measuring(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder, self.log = Path(folder.name), []

    def measure(self, threads=2, version="1", forget=False, **peers):
        self.log.clear()
        sides = [Scripted(name, self.log, **variants) for name, variants in ({"inferop": {"ours": 1}} | peers).items()]
        slow = SlowVariants(self.folder, dict.fromkeys(peers, version), forget)
        return measure(Workload("w", "linear"), threads, sides, slow, 4)

    def asked(self, method):
        return [entry[2] for entry in self.log if entry[0] == method]

    def test_contenders_take_turns_and_a_distant_peer_gets_fewer_rounds(self):
        row = self.measure(a={"slow": 3, "best": 2, "close": 2.1}, b={"far": 9}, c={"long": 90, "longer": 99})
        turn = ["ours", "best", "close", "far"]
        self.assertEqual(self.asked("time"), [*turn, "long", *reversed(turn), *turn, *reversed(turn[:-1])])
        self.assertEqual((row.ratio, row.share), (2, 0.5))

    def test_peers_rotate_through_as_many_copies_as_we_do(self):
        self.measure(a={"best": 2})
        self.assertIn(("begin", "a", Workload("w", "linear"), 2, 4), self.log)

    def test_a_hopeless_variant_is_not_built_again(self):
        variants = {"hopeless": 6, "slow": 4, "best": 2}
        for options, screened in [
            ({}, True),
            ({}, False),
            ({"threads": 1}, False),
            ({"threads": 4}, True),
            ({"forget": True}, True),
            ({"version": "2"}, True),
        ]:
            with self.subTest(options=options):
                self.measure(a=variants, **options)
                self.assertEqual(self.asked("screen"), ["ours", *["hopeless"] * screened, "slow", "best"])

    def test_a_distant_peer_keeps_only_its_best_variant(self):
        for wanted in ["ours", "best", "further", "far"], ["ours", "best", "far"]:
            self.measure(a={"best": 2}, b={"further": 10, "far": 9})
            self.assertEqual(self.asked("screen"), wanted)

    def test_only_a_variant_that_fails_is_a_fault(self):
        row = self.measure(a={"absent": Unavailable("no AMX"), "broken": Failed("wrong"), "best": 2})
        self.assertEqual(([fault.variant for fault in row.faults], row.ratio), (["broken"], 2))
