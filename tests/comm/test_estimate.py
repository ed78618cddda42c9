"""The estimate of scaling in docs/parallel.md is what its script prints."""

import runpy
import subprocess
import sys
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRIPT = ROOT / "bench" / "comm" / "estimate.py"


class Estimate(unittest.TestCase):
    def test_the_page_has_the_table(self):
        table = subprocess.run([sys.executable, SCRIPT], check=True, capture_output=True, text=True).stdout
        self.assertIn("| 64 |", table)
        self.assertIn(table, (ROOT / "docs" / "parallel.md").read_text())

    def test_the_busiest_rank(self):
        busiest = runpy.run_path(str(SCRIPT))["busiest_rank_experts"]
        self.assertAlmostEqual(busiest(1), 8)
        self.assertAlmostEqual(busiest(256), 1)
        self.assertAlmostEqual(busiest(2), 4 + 280 / 256, delta=0.03)  # as for eight tosses of a coin


if __name__ == "__main__":
    unittest.main()
