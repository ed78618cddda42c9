import json
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from example_rows import row, timed
from peers import chart, report
from peers.results import Attempt, Run


def example():
    rows = [
        row(timed("inferop", 1e-3), timed("a", 1.999e-3), timed("b", 3e-3, 0), limit=(5e-4, "memory"), name="near"),
        row(timed("inferop", 2e-6), timed("a", 1.5e-6), name="lost", threads=1),
        row(timed("inferop", 1e-3), timed("a", 4e-3), timed("b", 1e-4, error=0.4), name="wrong"),
        row(timed("inferop", 1e-3), Attempt("a", "plain", failure="x | <y>"), name="broken"),
    ]
    rows[1].not_asked = ["b"]
    return Run("A & B", {"inferop": "1", "a": "2"}, {"c": "no compiler"}, rows)


class Reports(unittest.TestCase):
    def test_the_table_shows_times_errors_losses_and_faults(self):
        lines = report.markdown(example()).splitlines()
        for line in [
            "Measured natively on: A & B. Of 4 measurements: 2 missed, 2 FAILED. A peer is faster in 1.",
            "| c | left out: no compiler |",
            "| near | **missed** | 1.99 | 2 | 50% memory | 1000 (2e-3) | a, plain | 1999 (2e-3) | b 3000 (0) |",
            "| lost | **missed** | 0.75 | 2 |  | 2 (2e-3) | a, plain | 1.5 (2e-3) | b not asked |",
            "| wrong | 2 | b | plain | 100 (4e-1) DISAGREES | its error is 4e-1, where 0.03 is allowed |",
            "| broken | 2 | a | plain | FAILED | x / <y> |",
        ]:
            self.assertIn(line, lines)

    def test_saved_results_load_unchanged_and_state_their_verdicts(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "results.json")
            example().save(path)
            self.assertEqual(Run.load(path), example())
            self.assertEqual(list(Path(folder).iterdir()), [path])
            lost = json.loads(path.read_text())["rows"][1]
        self.assertEqual((lost["fastest_peer"], lost["ratio"], lost["verdict"]), ("a", 0.75, "missed"))

    def test_a_row_measured_again_replaces_only_itself(self):
        run = example()
        run.record(row(name="lost", threads=1))
        run.record(row(name="lost", threads=2))
        self.assertEqual((len(run.rows), run.find("lost", 1).attempts), (5, []))

    def test_a_loss_is_a_bar_to_the_left(self):
        shapes = list(ElementTree.fromstring(chart.draw(example())))
        self.assertLessEqual({"near", "0.75 a", "1.99 a", "FAILED"}, {shape.text for shape in shapes})
        _legend, lost, near = (shape.attrib for shape in shapes if shape.get("fill") == chart.COLOURS["missed"])
        one = chart.NAMES_WIDTH + chart.offset(1)
        self.assertAlmostEqual(float(lost["x"]) + float(lost["width"]), one, delta=0.2)
        self.assertAlmostEqual(float(near["x"]), one + chart.PANEL_WIDTH, delta=0.2)

    def test_publishing_replaces_only_the_results(self):
        page = report.with_results(f"method\n{report.BEGIN}\nold figures\n{report.END}\nmore\n", example())
        self.assertTrue(page.startswith("method\n") and page.endswith("\nmore\n") and "old figures" not in page)
        self.assertEqual(report.with_results(page, example()), page)
        self.assertRaises(LookupError, report.with_results, "no marks", example())
