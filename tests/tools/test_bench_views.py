"""`inferop bench` on a model's config.json, its comparisons and its roofline. No time is asserted."""

import json
import math
import os
import re
import shutil
import unittest
from xml.etree import ElementTree

from programs import CASES, MODELS, ProgramTest, run

LINEAR = CASES / "linear/f32.safetensors"
SVG = "{http://www.w3.org/2000/svg}"
LLAMA = {"model_type": "llama", "hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 14336}


class Models(ProgramTest):
    def bench(self, config, *arguments):
        path = self.folder / "config.json"
        path.write_text(config if isinstance(config, str) else json.dumps(config))
        return run("inferop", "bench", path, *arguments)

    def assert_lists(self, config, *names):
        result = self.bench(config, "--list")
        self.assert_exit(result, 0)
        self.assertLessEqual(set(names), set(result.stdout.splitlines()))
        return result.stdout

    def test_dense_shapes(self):
        self.assert_lists(
            LLAMA | {"num_key_value_heads": 8, "vocab_size": 128256, "rope_scaling": None},
            "linear.llama.qkv.m1.n6144.k4096",
            "linear.llama.o.m16.n4096.k4096",
            "linear.llama.gate_up.m512.n28672.k4096",
            "linear.llama.down.m1.n4096.k14336",
            "linear.llama.lm_head.m1.n128256.k4096",
            "decode.llama.1x4096.d128.g4",
        )

    def test_windows_and_types(self):
        self.assert_lists({"text_config": LLAMA | {"sliding_window": 1024}}, "decode.model.1x4096.d128.g1.w1024")
        self.assert_lists(LLAMA | {"sliding_window": 1024, "use_sliding_window": False}, "decode.llama.1x4096.d128.g1")
        gptq = {"torch_dtype": "float16", "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": -1}}
        self.assert_lists(LLAMA | gptq, "linear.llama.down.m1.n4096.k14336.f16.int4")
        gemma = json.loads((MODELS / "gemma4-moe/config.json").read_text())
        self.assert_lists(gemma, "prefill.gemma4_text.t512.d16.g2.w8", "prefill.gemma4_text.t512.d32.g4")

    def test_large_experts_are_thinned_with_their_tokens(self):
        sizes = {"hidden_size": 7168, "n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048}
        listed = self.assert_lists(LLAMA | sizes, "experts.llama.t1.e16", "experts.llama.t32.e16", "route.llama.t512")
        self.assertNotIn("gate_up", listed)

    def test_each_kind_of_workload_runs(self):
        for model, patterns in [
            (
                "deepseek-v3-fp8",
                ["mla_preprocess.*.t1.*", "mla_decode.*.1x*", "prefill", "experts.*.t1.*", "route.*.t1"],
            ),
            ("deepseek-v2", ["mla_preprocess.*.t1"]),
            ("gpt-oss-mxfp4", ["experts.*.t1.*"]),
        ]:
            with self.subTest(model=model):
                result = run("inferop", "bench", "--json", "--threads", 1, MODELS / model, *patterns)
                self.assert_exit(result, 0)
                self.assertEqual(len(json.loads(result.stdout)), len(patterns))

    def test_wrong_files(self):
        for config, phrase in [
            ("{", "ends too early"),
            ([], "expected an object"),
            ({"vocab_size": 5}, "hidden_size is missing"),
            (LLAMA | {"num_attention_heads": 0}, "num_attention_heads is 0"),
            (LLAMA | {"head_dim": -1}, "head_dim is -1"),
            (LLAMA | {"hidden_size": 1e12}, "hidden_size is 1000000000000"),
            (LLAMA | {"hidden_size": "4096"}, 'hidden_size is "4096"'),
            (LLAMA | {"num_experts": 4, "num_experts_per_tok": 5}, "5 experts for each token"),
            (LLAMA | {"kv_lora_rank": 512}, "qk_nope_head_dim is missing"),
        ]:
            with self.subTest(phrase=phrase):
                self.assert_one_error(self.bench(config), 2, "config.json: ", phrase)
        self.assert_one_error(self.bench(LLAMA, "roop"), 2, '"roop" is neither')
        self.assert_one_error(self.bench(LLAMA, "other.json"), 2, "--compare")


class Comparisons(ProgramTest):
    def results(self, name, **seconds):
        rows = [{"name": key, "seconds": value, "limit_seconds": 1e-3} for key, value in seconds.items()]
        path = self.folder / name
        path.write_text(json.dumps(rows))
        return path

    def test_two_files(self):
        first, second = self.results("a", x=8e-3, y=2e-3, old=1), self.results("b", new=1, y=4e-3, x=1e-3)
        result = run("inferop", "bench", "--compare", first, second)
        self.assert_exit(result, 0, "B is 2.00 times as fast as A, in the geometric mean of 2 workloads")
        rows = [line.split() for line in result.stdout.splitlines()[1:5]]
        self.assertEqual(rows[0], ["x", "8000.00", "12%", "1000.00", "100%", "8.00x"])
        self.assertEqual(
            rows[1:],
            [
                ["y", "2000.00", "50%", "4000.00", "25%", "0.50x"],
                ["old", "only", "in", "A"],
                ["new", "only", "in", "B"],
            ],
        )

    def test_wrong_files(self):
        good = self.results("good", x=1)
        self.assert_one_error(run("inferop", "bench", "--compare", good, self.results("other", y=1)), 1, "in common")
        self.assert_one_error(run("inferop", "bench", "--compare", good, self.results("zero", x=0)), 2, "zero: a row")
        self.assert_one_error(run("inferop", "bench", "--compare", MODELS / "llama/config.json", good), 2, "the array")
        self.assert_one_error(run("inferop", "bench", "--compare", good, self.folder / "none"), 2, "No such file")

    def test_two_backends(self):
        options = [LINEAR, "--isa", "generic", "--against", "reference", "--threads", 1]
        table = run("inferop", "bench", *options)
        self.assert_exit(table, 0, "cpu:generic is ", "as fast as reference")
        ours, theirs, ratio = map(float, re.findall(r"([\d.]+) +\d+% +([\d.]+) +\d+% +([\d.]+)x", table.stdout)[0])
        self.assertAlmostEqual(ratio, theirs / ours, delta=0.01 + 0.01 * ratio)
        (row,) = json.loads(run("inferop", "bench", "--json", *options).stdout)
        self.assertIn("generic", row["kernel"])
        self.assertIn("reference", row["against"]["kernel"])


class Roofline(ProgramTest):
    def test_text_stays_text_and_marks_lie_by_their_figures(self):
        awkward = os.fsdecode(b'<a href="&x;">\n\x01\xff\xed\xa0\x80gr\xc3\xb6\xc3\x9fe')
        shown = '<a href="&x;">' + "\ufffd" * 6 + "größe"
        shutil.copy(LINEAR, self.folder / awkward)
        shutil.copy(CASES / "linear/bf16-one-row.safetensors", self.folder / "one row")
        locale = {"LOCPATH": os.environ["INFEROP_TEST_LOCALES"], "LC_ALL": "de_DE.ISO-8859-1"}
        arguments = ["--json", "--threads", 1, "--roofline", "out.svg", awkward, "one row", "rope.llama3-8b.t1"]
        result = run("inferop", "bench", *arguments, cwd=self.folder, variables=locale, encoding="utf-8")
        self.assert_exit(result, 0)
        rows = json.loads(result.stdout)
        self.assertEqual(rows[0]["name"], shown)

        svg = ElementTree.parse(self.folder / "out.svg").getroot()
        self.assertEqual(
            {element.tag for element in svg.iter()},
            {SVG + tag for tag in ["svg", "rect", "text", "path", "g", "title", "circle"]},
        )
        self.assertIn(shown, [text.text for text in svg.iter(SVG + "text")])
        marks = {}
        for group in svg.iter(SVG + "g"):
            circle = group.findall(SVG + "circle")[0]
            marks.setdefault(group.findtext(SVG + "title"), [float(circle.attrib[key]) for key in ("cx", "cy")])
        self.assertEqual(set(marks), {shown, "one row"})
        self.assertLess(marks["one row"][0], marks[shown][0])
        self.assertTrue(all(math.isfinite(place) and 0 < place < 880 for mark in marks.values() for place in mark))
        self.assertEqual(len(list(self.folder.iterdir())), 3)

    def test_a_failure_keeps_the_old_file(self):
        path = self.folder / "out.svg"
        path.write_text("old")
        self.assert_exit(run("inferop", "bench", "--roofline", path, "rope.llama3-8b.t1"), 1, "no roofline was drawn")
        self.assertEqual([file.read_text() for file in self.folder.iterdir()], ["old"])
        self.assert_one_error(run("inferop", "bench", "--roofline", self.folder / "no/out.svg"), 2, "No such file")
        self.assert_one_error(run("inferop", "bench", "--roofline", self.folder), 2, "is a folder")
        self.assert_exit(run("inferop", "bench", "--roofline", "/dev/full", LINEAR), 1, "No space left")


if __name__ == "__main__":
    unittest.main()
