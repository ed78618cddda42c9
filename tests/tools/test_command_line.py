"""`inferop info`, and the options that the commands share."""

import unittest

from programs import ProgramTest, run


class CommandLine(ProgramTest):
    def test_info_shows_the_choices_in_effect(self):
        self.assert_exit(run("inferop", "info"), 0, "backend:  cpu\n", "reference    available\n")
        self.assert_exit(run("inferop", "--isa", "generic", "info"), 0, "isa:      generic\n")
        variables = {"IOP_BACKEND": "reference", "IOP_THREADS": "3"}
        self.assert_exit(run("inferop", "info", variables=variables), 0, "backend:  reference\n", "threads:  3\n")
        self.assert_exit(run("inferop", "info", "--threads=5", variables=variables), 0, "threads:  5\n")

    def test_info_says_why_a_backend_is_missing(self):
        result = run("inferop", "info", variables={"CUDA_VISIBLE_DEVICES": ""})
        self.assertRegex(result.stdout, r"cuda +missing: \S+")

    def test_help_and_version(self):
        for program in ["inferop", "iop-generate"]:
            self.assertIn(f"Usage: {program}", run(program, "--help").stdout)
            self.assertRegex(run(program, "--version").stdout, rf"^{program} \d+\.\d+\.\d+\n$")
        self.assert_exit(run("inferop"), 2, "Usage: inferop")

    def test_mistakes(self):
        for arguments, phrase in [
            ("chek", '"chek", expected info, check or bench'),
            ("check", "needs a case file"),
            ("info extra", '"extra"'),
            ("info --fast", "unknown option --fast"),
            ("info -x", "unknown option -x"),
            ("info --json", "an option of bench"),
            ("bench --json=1", "takes no value"),
            ("bench --list --json", "--list times nothing"),
            ("bench --compare a b --against cpu", "--compare times nothing"),
            ("bench --compare a", "needs two files"),
            ("bench --against cpu:mmx", "--against: "),
            ("bench --packed", "an option of check"),
            ("info --threads", "--threads needs a value"),
            ("info --threads 0", '--threads is "0"'),
            ("info --threads 2x", '--threads is "2x"'),
            ("info --backend abacus", "abacus"),
            ("info --isa mmx", "mmx"),
        ]:
            with self.subTest(arguments=arguments):
                self.assert_one_error(run("inferop", *arguments.split()), 2, phrase)

    def test_output_that_is_lost_is_an_error(self):
        with open("/dev/full", "w") as full:
            self.assert_one_error(run("inferop", "info", stdout=full), 1, "cannot write the output")


if __name__ == "__main__":
    unittest.main()
