"""The communicator under mpirun. The checks themselves are in mpi_ranks.c, whose path is the argument."""

import sys
import unittest

from launch import mpirun

PROGRAM = sys.argv.pop(1)


def run(scenario, hosts):
    return mpirun(*[[PROGRAM, scenario, hosts]] * len(hosts))


class MpiTest(unittest.TestCase):
    def assert_passes(self, scenario, hosts):
        with self.subTest(scenario=scenario, hosts=hosts):
            result = run(scenario, hosts)
            self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
            self.assertEqual(result.stdout.count("passed"), len(hosts), result.stdout)

    def test_collectives_across_hosts(self):
        for hosts in ["abc", "aaba"]:
            self.assert_passes("work", hosts)

    def test_one_host(self):
        self.assert_passes("work", "aa")

    def test_a_stall_is_a_timeout_that_names_the_rank(self):
        self.assert_passes("stall", "abca")

    def test_a_death_ends_the_job(self):
        result = run("die", "ab")
        self.assertNotEqual(result.returncode, 0)
        self.assertNotIn("passed", result.stdout + result.stderr)


if __name__ == "__main__":
    unittest.main()
