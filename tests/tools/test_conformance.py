"""Every conformance case on every host backend and instruction set."""

import unittest
from pathlib import Path

from programs import CASES, ProgramTest, available_isas, run


class Conformance(ProgramTest):
    def check(self, *options):
        expected = dict.fromkeys(CASES.rglob("*.safetensors"), "pass")
        for packing in ([], ["--packed"]):
            with self.subTest(options=[*options, *packing]):
                result = run("inferop", "check", CASES, *options, *packing)
                self.assert_exit(result, 0)
                rows = [line.split(": ")[0].split(maxsplit=1) for line in result.stdout.splitlines()]
                self.assertEqual({Path(path): verdict for verdict, path in rows}, expected)

    def check_cpu(self, isa):
        if isa not in available_isas():
            self.skipTest(f"this CPU has no {isa}")
        self.check("--isa", isa)
        self.check("--isa", isa, "--threads", 3, "--batch-invariant")

    def test_reference(self):
        self.check("--backend", "reference")

    def test_generic(self):
        self.assertIn("generic", available_isas())
        self.check_cpu("generic")

    def test_avx2(self):
        self.check_cpu("avx2")


if __name__ == "__main__":
    unittest.main()
