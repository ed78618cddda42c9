"""iop-generate on several ranks gives what it gives on one. With an IOP_TEST_EFFORT above 1, every checkpoint runs in
every mode under mpirun too; otherwise a sample does."""

import functools
import itertools
import json
import unittest
from array import array

from launch import mpirun
from programs import BIN, CONFORMANCE, MODELS, Safetensors, edit_json, run
from served import EFFORT, Request, ServingTest, joined, random_requests

NAMES = sorted(path.name for path in MODELS.iterdir())
MODES = {"tensor": [], "context": ["--context-parallel"], "pipeline": ["--pipeline"]}
HOSTS = {2: "ab", 3: "aba", 4: "abbc"}
MATRIX = list(itertools.product(NAMES, MODES, HOSTS))


def stages_of(name):
    """The most ranks of a pipeline. The last four layers of gemma4-shared-kv read two caches between them."""
    config = json.loads((MODELS / name / "config.json").read_text())
    return 3 if name == "gemma4-shared-kv" else config.get("text_config", config)["num_hidden_layers"]


def on_hosts(hosts, program, *arguments):
    return mpirun(*[["env", f"IOP_HOST={host}", BIN / program, *arguments] for host in hosts])


def prompt_of(folder):
    return ["--tokens", joined(Safetensors.load(folder / "expected.safetensors").tensors["prompt"].values())]


class RanksTest(ServingTest):
    def assert_like_one_rank(self, folder, options, *splits, tolerance=1e-3):
        alone = self.generate(folder, *options)
        for split in splits:
            with self.subTest(model=folder.name, split=split):
                found = self.generate(folder, *options, *split)
                self.assert_close(found.logits, alone.logits, tolerance)
                self.assertEqual(found.lines, alone.lines)


class EveryCheckpoint(RanksTest):
    def check(self, cases, launch):
        for name, group in itertools.groupby(cases, key=lambda case: case[0]):
            options = [*prompt_of(MODELS / name), "--max-new", 6, "--chunk", 16]
            alone = self.generate(MODELS / name, *options)
            for _, mode, ranks in group:
                with self.subTest(model=name, mode=mode, ranks=ranks):
                    if mode == "pipeline" and ranks > stages_of(name):
                        result = launch(ranks, "iop-generate", MODELS / name, *options, "--pipeline")
                        self.assert_exit(result, 1, f"too few for {ranks} ranks")
                        self.assertEqual(result.stderr.count("too few"), 1)
                        continue
                    found = self.generate(
                        MODELS / name, *options, *MODES[mode], runner=functools.partial(launch, ranks)
                    )
                    self.assert_same_results(found, alone)

    def test_on_one_machine(self):
        self.check(MATRIX, lambda ranks, *words: run(*words, "--ranks", ranks))

    def test_under_mpirun(self):
        # The step is coprime to the nine cases of a checkpoint, so the sample has every mode and count.
        self.check(MATRIX[:: 1 if EFFORT > 1 else 14], lambda ranks, *words: on_hosts(HOSTS[ranks], *words))


class Features(RanksTest):
    def test_requests_that_share_a_small_cache_and_drafts(self):
        requests = self.write_requests(random_requests(1, 12))
        for name in ["gemma4-shared-kv", "gpt-oss", "deepseek-v3"]:
            options = ["--requests", requests, "--block-size", 4, "--cache-blocks", 60, "--chunk", 24]
            options += ["--draft", MODELS / name if name == "gpt-oss" else "ngram"]
            splits = [["--ranks", 3], ["--ranks", 3, "--context-parallel"], ["--ranks", 2, "--pipeline"]]
            self.assert_like_one_rank(MODELS / name, options, *splits)

    def test_shards_copy_on_write(self):
        prompt = list(range(60))
        requests = [Request(prompt, 2), Request([*prompt[:20], 7, 7], 2), Request(prompt[:48], 2)]
        for name in ["llama", "deepseek-v2"]:
            served = self.serve(MODELS / name, requests, "--batch", 1, "--ranks", 3, "--context-parallel")
            self.assertGreater(served.count("copies on write"), 0)
            self.assert_same_results(served, self.serve(MODELS / name, requests))

    def test_media(self):
        gemma = self.copy_model("gemma4-shared-kv")
        edit_json(gemma / "config.json", use_bidirectional_attention="vision")
        for name, folder in [("gemma4-shared-kv", gemma), ("qwen3-vl", MODELS / "qwen3-vl")]:
            sample = CONFORMANCE / "media" / name
            options = [*prompt_of(sample), "--media", sample / "media.safetensors", "--max-new", 3]
            self.assert_like_one_rank(folder, options, *(["--ranks", 2, *mode] for mode in MODES.values()))

    def test_hidden_states(self):
        folder, path = MODELS / "qwen3-moe", self.folder / "states.f32"
        options = [*prompt_of(folder), "--max-new", 2, "--hidden-layers", "2,0,1", "--hidden-states", path]
        self.generate(folder, *options)
        alone = array("f", path.read_bytes())
        for mode in MODES.values():
            self.generate(folder, *options, "--ranks", 3, *mode)
            self.assert_close(array("f", path.read_bytes()), alone)

    def test_the_expanded_prefill(self):
        folder = MODELS / "deepseek-v3-fp8"
        options = [*prompt_of(folder), "--max-new", 2, "--prefill", "expanded", "--chunk", 10]
        self.assert_like_one_rank(folder, options, ["--ranks", 3], ["--ranks", 3, "--pipeline"])

    def test_unaligned_files(self):
        for name in ["llama-biases", "deepseek-v3-fp8"]:
            path = self.copy_model(name) / "model.safetensors"
            Safetensors.load(path).save(path, misalignment=1)
            self.assert_like_one_rank(path.parent, [*prompt_of(path.parent), "--max-new", 2], ["--ranks", 3])

    def test_other_types_and_backends(self):
        folder = MODELS / "qwen3"
        prompt = [*prompt_of(folder), "--max-new", 0]
        splits = [["--ranks", 2, *mode] for mode in MODES.values()]
        self.assert_like_one_rank(folder, [*prompt, "--backend", "reference"], *splits)
        # Each rank rounds its own part, so the bound is the error that this setting has on one rank.
        exact = self.generate(folder, *prompt).logits
        for rounding in [["--dtype", "bf16"], ["--cache-dtype", "int8"], ["--quantize", "int4"], ["--quantize", "fp8"]]:
            error = max(
                abs(a - b) for a, b in zip(self.generate(folder, *prompt, *rounding).logits, exact, strict=True)
            )
            for split in splits:
                with self.subTest(rounding=rounding, split=split):
                    self.assert_close(self.generate(folder, *prompt, *rounding, *split).logits, exact, 2 * error)


if __name__ == "__main__":
    unittest.main()
