import unittest

from example_rows import row, timed
from peers.results import Attempt, Limit, limit_from


class Verdicts(unittest.TestCase):
    def test_the_ratio_is_the_fastest_peers_time_over_ours(self):
        found = row(timed("inferop", 2), timed("a", 9), timed("b", 7, variant="slow"), timed("b", 5))
        self.assertEqual((found.ratio, found.fastest_peer.side, found.verdict), (2.5, "b", "met"))

    def test_a_time_is_the_median_of_its_rounds(self):
        self.assertEqual(Attempt("a", "plain", screened=1, rounds=[3, 100, 4]).seconds, 4)

    def test_a_variant_that_was_only_screened_gives_way_to_one_that_was_timed(self):
        screened = Attempt("a", "screened", error=0, screened=3)
        self.assertEqual(row(timed("inferop", 1), screened, timed("a", 4)).ratio, 4)

    def test_a_row_is_met_at_its_goal_or_near_its_limit(self):
        for peer, limit, verdict in [
            (200, None, "met"),
            (199, None, "missed"),
            (50, (93, "memory"), "at limit"),
            (199, (92, "memory"), "missed"),
            (199, (88, "compute"), "at limit"),
            (199, (87, "compute"), "missed"),
        ]:
            with self.subTest(peer=peer, limit=limit):
                self.assertEqual(row(timed("inferop", 100), timed("a", peer), limit=limit).verdict, verdict)

    def test_a_row_without_a_peer_is_not_met(self):
        self.assertEqual(row(timed("inferop", 1), Attempt("a", "plain", skipped="not here")).verdict, "no peer")

    def test_a_row_without_our_side_is_not_measured(self):
        self.assertEqual(row(timed("a", 1)).verdict, "not measured")

    def test_a_wrong_variant_does_not_count_however_fast(self):
        found = row(timed("inferop", 1), timed("a", 0.1, error=0.031, variant="wrong"), timed("a", 3))
        self.assertEqual((found.ratio, found.verdict), (3, "met"))

    def test_a_side_that_disagrees_or_fails_fails_the_row(self):
        crashed = Attempt("b", "other", failure="crashed")
        for others in [timed("b", 9, error=0.5)], [timed("b", 9, error=None)], [timed("b", 9), crashed]:
            with self.subTest(others=others):
                found = row(timed("inferop", 1), timed("a", 3), *others, limit=(1, "memory"))
                self.assertEqual((found.verdict, found.faults), ("FAILED", others[-1:]))

    def test_our_wrong_result_gets_no_ratio(self):
        found = row(timed("inferop", 1, error=0.5), timed("a", 3), limit=(1, "memory"))
        self.assertEqual((found.ratio, found.share, found.verdict), (None, None, "FAILED"))

    def test_the_limit_takes_each_probes_best_median(self):
        memory = [[5, 1], [5, 7], [6, 7]]
        self.assertEqual(limit_from([[m, [2], []] for m in memory]), Limit(5, "memory"))
        self.assertEqual(limit_from([[m, [2, 3], [4]] for m in memory]), Limit(6, "compute"))
