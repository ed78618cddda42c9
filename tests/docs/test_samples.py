"""Compiles or runs every code sample of the README and docs/. docs/testing.md gives the rules.

INFEROP_BUILD is the build to use, and PAGE, if set, a pattern for the pages' names.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from samples import PAGES, ROOT, Sample, samples_of

BUILD = Path(os.environ["INFEROP_BUILD"]).resolve()
CC = os.environ.get("CC", "cc")
COMPILERS = {"c": [CC, "-std=gnu11"], "cpp": ["clang++" if "clang" in CC else "c++", "-std=c++11"]}
USUAL_HEADERS = ["inferop/inferop.h", "stdio.h", "stdlib.h", "string.h"]
BUILDS_OR_INSTALLS = r"\b(cmake|cpack|ctest|pip3?|apt|apt-get|sudo)\b|\bscripts/"
TESTED_ELSEWHERE = {"python": "tests/python"}


class Samples(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(prefix="inferop-samples-"))
        self.addCleanup(shutil.rmtree, self.folder)

    def run_in(self, folder, *command):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("IOP_")}
        environment["PATH"] = f"{BUILD / 'bin'}:{environment['PATH']}"
        result = subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True, timeout=300)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def check_program(self, sample, folder):
        (folder / f"sample.{sample.language}").write_text(sample.text)
        command = [*COMPILERS[sample.language], f"sample.{sample.language}", f"-I{ROOT}/include", "-Wall", "-Werror"]
        if "int main(" not in sample.text:
            includes = [f"-include{header}" for header in USUAL_HEADERS]
            self.run_in(folder, *command, *includes, "-c", "-Wno-unused-function")
            return
        libraries = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-linferop", "-lm", "-pthread"]
        self.run_in(folder, *command, *shlex.split(os.environ.get("CFLAGS", "")), "-o", "sample", *libraries)
        self.run_in(folder, "./sample")

    def check_commands(self, sample, folder):
        self.assertNotRegex(sample.text, BUILDS_OR_INSTALLS, "mark this sample with <!-- tested by PATH -->")
        for entry in ROOT.iterdir():
            if not entry.name.startswith((".", "build")):
                (folder / entry.name).symlink_to(entry)
        (folder / "build").mkdir()
        for preset in ["release", "host"]:
            (folder / "build" / preset).symlink_to(BUILD)
        self.run_in(folder, "bash", "-e", "-o", "pipefail", "-c", sample.text)

    def check(self, sample):
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        tested_by = sample.tested_by or TESTED_ELSEWHERE.get(sample.language)
        if tested_by:
            self.assertTrue((ROOT / tested_by).exists(), f"there is no {tested_by}")
            if sample.language == "sh":
                self.run_in(folder, "bash", "-n", "-c", sample.text)
        elif sample.language in COMPILERS:
            self.check_program(sample, folder)
        elif sample.language == "sh":
            self.check_commands(sample, folder)
        elif sample.language == "json":
            json.loads(sample.text)
        else:
            self.assertEqual(sample.language, "text", "no test covers this language")

    def test_every_sample(self):
        for page in PAGES:
            samples = samples_of(page)
            self.assertEqual(2 * len(samples), page.read_text(encoding="utf-8").count("```"), f"the fences of {page}")
            for sample in samples if re.search(os.environ.get("PAGE", ""), page.name) else []:
                with self.subTest(sample.place):
                    self.check(sample)

    def test_faulty_samples_are_caught(self):
        for language, text, tested_by in [
            ("c", "int main(void) { return 1; }", None),
            ("c", "void f(void) { iop_missing(); }", None),
            ("sh", "inferop chek | cat\ntrue", None),
            ("sh", "cmake --version", None),
            ("sh", "if true", "scripts/test"),
            ("sh", "true", "scripts/missing"),
            ("", "anything", None),
        ]:
            with self.subTest(text), self.assertRaises(AssertionError):
                self.check(Sample("planted", language, text, tested_by))


if __name__ == "__main__":
    unittest.main()
