"""scripts/report, on the program of this build."""

import os
import subprocess
import unittest
from pathlib import Path

from programs import BIN, CASES, ProgramTest, available_isas

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "report"
WORKLOAD = "rope.llama3-8b.t1"


class Report(ProgramTest):
    def report(self, *arguments, program=BIN / "inferop"):
        environment = os.environ | {"INFEROP": str(program)}
        return subprocess.run([SCRIPT, *arguments], cwd=self.folder, env=environment, capture_output=True, text=True)

    def test_covers_each_instruction_set(self):
        self.assert_exit(self.report("out.txt", WORKLOAD), 0)
        text, cases = (self.folder / "out.txt").read_text(), len(list(CASES.rglob("*.safetensors")))
        self.assertIn("instruction sets:", text)
        for isa in available_isas():
            self.assertEqual(
                text.count(f"{cases} passed, 0 failed, 0 unsupported, 0 unreadable on cpu with {isa}\n"), 2
            )
            self.assertRegex(text, rf"bench --isa {isa} {WORKLOAD}\n[^$]*{WORKLOAD} .* rope_")
        self.assertTrue(text.endswith("failures: 0\n"))

    def test_a_crash_is_reported(self):
        program = self.folder / "crashing"
        program.write_text(f'#!/bin/sh\ncase "$*" in *--isa*) kill -ILL $$ ;; esac\nexec "{BIN}/inferop" "$@"\n')
        program.chmod(0o755)
        self.assert_exit(self.report(program=program), 1)
        self.assertIn("--isa generic: exit status 132", (self.folder / "inferop-report.txt").read_text())

    def test_a_mistake_leaves_the_old_file(self):
        (self.folder / "out.txt").write_text("old")
        self.assert_one_error(self.report("out.txt", "no-such-workload"), 2, "no-such-workload")
        self.assert_one_error(self.report("missing/out.txt"), 2, "cannot write")
        self.assertEqual({path.name: path.read_text() for path in self.folder.iterdir()}, {"out.txt": "old"})


if __name__ == "__main__":
    unittest.main()
