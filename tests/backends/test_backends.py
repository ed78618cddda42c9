"""The plug-ins, from outside. INFEROP_UPDATE=1 rewrites the lists of unsupported cases and the table in the docs."""

import os
import re
import subprocess
import unittest
from array import array
from pathlib import Path

from programs import BIN, CASES, MODELS, ProgramTest, Safetensors, run

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PAGE = ROOT / "docs" / "backends.md"
LIBRARIES = ["openblas", "onednn"]
STUBS = ["ascend-stub", "kunlun-stub"]
UPDATE = os.environ.get("INFEROP_UPDATE") == "1"


def require(*backends):
    for backend in backends:
        if not (BIN.parent / "lib" / f"libinferop-{backend}.so").exists():
            raise unittest.SkipTest(f"{backend} was not built")


def widen(path):
    stored = Safetensors.load(path)
    for tensor in stored.tensors.values():
        if tensor.dtype == "BF16":
            tensor.dtype, tensor.data = "F32", array("I", (bits << 16 for bits in array("H", tensor.data))).tobytes()
    stored.save(path)


class Backends(ProgramTest):
    def unsupported_cases(self, backend, *options):
        """Every other case passes."""
        require(backend)
        result = run("inferop", "check", CASES, "--backend", backend, "--allow-unsupported", *options)
        self.assert_exit(result, 0)
        rows = [re.fullmatch(r"(\w+) +(.*?)\.safetensors: (.+)", line).groups() for line in result.stdout.splitlines()]
        self.assertEqual(len(rows), len(list(CASES.rglob("*.safetensors"))))
        self.assertLessEqual({verdict for verdict, _, _ in rows}, {"pass", "unsupported"})
        return "".join(f"{Path(path).relative_to(CASES)}: {why}\n" for verdict, path, why in rows if verdict != "pass")

    def test_the_libraries_pass_every_case(self):
        for backend in LIBRARIES:
            with self.subTest(backend):
                self.assertEqual(self.unsupported_cases(backend), "")
                self.assertEqual(self.unsupported_cases(backend, "--packed"), "")

    def test_the_devices_refuse_only_the_listed_cases(self):
        for backend in STUBS:
            with self.subTest(backend):
                listed, found = HERE / "unsupported" / f"{backend}.txt", self.unsupported_cases(backend)
                if UPDATE:
                    listed.write_text(found)
                self.assertEqual(found, listed.read_text())
                self.unsupported_cases(backend, "--packed")

    def widened_model(self, name):
        folder = self.copy_model(name)
        for path in folder.glob("model*.safetensors"):
            widen(path)
        return folder

    def generate(self, backend, folder, **variables):
        tensors = Safetensors.load(folder / "expected.safetensors").tensors
        prompt, count = ",".join(map(str, tensors["prompt"].values())), tensors["continuation"].shape[0]
        path = self.folder / "logits.f32"
        arguments = ["--tokens", prompt, "--max-new", count, "--logits", path, "--backend", backend]
        result = run("iop-generate", folder, *arguments, variables=variables | {"IOP_PROFILE": "1"})
        self.assert_exit(result, 0)
        pairs = zip(array("f", path.read_bytes()), tensors["logits"].values(), strict=True)
        self.assertTrue(all(abs(found - expected) <= 1e-3 for found, expected in pairs))
        return result.stderr

    def test_the_libraries_run_models(self):
        """The checkpoints are bf16, which a library may leave to cpu, so each also runs widened to f32."""
        for name, operator in [("llama", "linear"), ("qwen3-moe", "moe_experts"), ("deepseek-v3", "mla_preprocess")]:
            widened = self.widened_model(name)
            for backend in LIBRARIES:
                with self.subTest(backend=backend, model=name):
                    require(backend)
                    self.generate(backend, MODELS / name)
                    self.assertIn(f"{operator}_{backend}", self.generate(backend, widened))

    def test_the_table_in_the_docs_is_what_the_queries_say(self):
        require(*LIBRARIES, *STUBS)
        command = [BIN.parent / "tests" / "support_table", "cpu", *LIBRARIES, *STUBS]
        variables = os.environ | {"DNNL_MAX_CPU_ISA": "AVX2"}
        table = subprocess.run(command, env=variables, check=True, capture_output=True, text=True).stdout
        shown = re.search(r"^\| operator \|.*\n(\|.*\n)+", PAGE.read_text(), re.MULTILINE).group()
        if UPDATE:
            PAGE.write_text(PAGE.read_text().replace(shown, table))
        else:
            self.assertEqual(shown, table)

    def test_the_example_in_the_docs_builds_outside_the_tree(self):
        (source,) = [block for block in re.findall(r"```c\n(.*?)```", PAGE.read_text(), re.S) if "_entry" in block]
        (self.folder / "mine.c").write_text(source)
        flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-I", ROOT / "include"]
        subprocess.run([os.environ["CC"], *flags, "mine.c", "-o", "libinferop-mine.so"], cwd=self.folder, check=True)
        profile = self.generate("mine", self.widened_model("llama"), IOP_PLUGIN_PATH=str(self.folder))
        self.assertIn("gather_rows_mine", profile)


if __name__ == "__main__":
    unittest.main()
