"""Prompts with an encoder's embeddings, and hidden states, against transformers."""

import functools
import json
import math
import unittest
from array import array

from programs import CONFORMANCE, MODELS, Safetensors, Tensor, edit_json, run, run_on_plugin
from served import VOCABULARY, Request, ServingTest, joined

GEMMA, QWEN = "gemma4-shared-kv", ["qwen2.5-vl", "qwen3-vl"]


class Sample:
    def __init__(self, name):
        self.path = CONFORMANCE / "media" / name / "media.safetensors"
        self.expected = Safetensors.load(self.path.with_name("expected.safetensors")).tensors
        self.prompt, self.continuation, self.logits = (
            self.expected[key].values() for key in ["prompt", "continuation", "logits"]
        )

    def options(self, path=None):
        return ["--tokens", joined(self.prompt), "--max-new", len(self.continuation), "--media", path or self.path]


class MediaTest(ServingTest):
    def model(self, name):
        if name != GEMMA:
            return MODELS / name
        folder = self.copy_model(name)
        edit_json(folder / "config.json", use_bidirectional_attention="vision")
        return folder

    def altered(self, name, **changes):
        stored = Safetensors.load(Sample(name).path)
        stored.tensors = {key: tensor for key, tensor in (stored.tensors | changes).items() if tensor}
        return stored.save(self.folder / "other media.safetensors", misalignment=1)


class Results(MediaTest):
    def assert_matches(self, model, sample, *options, runner=run):
        found = self.generate(model, *sample.options(), *options, runner=runner)
        self.assertEqual(found.lines, [joined(sample.continuation)])
        self.assert_close(found.logits, sample.logits)

    def test_the_logits_of_transformers(self):
        for name in [GEMMA, *QWEN]:
            drafts = ["--draft", MODELS / name, "--graphs", "--block-size", 4]
            for options in [[], ["--chunk", 11], ["--chunk", 14, *drafts], ["--backend", "reference"]]:
                with self.subTest(model=name, options=options):
                    self.assert_matches(self.model(name), Sample(name), *options)

    def test_on_a_device(self):
        for name in [GEMMA, "qwen3-vl"]:
            with self.subTest(model=name):
                self.assert_matches(self.model(name), Sample(name), runner=functools.partial(run_on_plugin, "complete"))

    def test_a_gemma_without_two_way_images_is_causal(self):
        sample = Sample(GEMMA)
        found = self.generate(MODELS / GEMMA, *sample.options(), "--chunk", 3).logits
        self.assert_close(found[: 5 * VOCABULARY], sample.logits[: 5 * VOCABULARY])
        self.assertGreater(abs(found[5 * VOCABULARY] - sample.logits[5 * VOCABULARY]), 1e-2)

    def test_qwen2_vl_with_the_flat_config_that_was_published(self):
        folder = self.copy_model("qwen2.5-vl")
        settings = json.loads((folder / "config.json").read_text())["text_config"]
        del settings["rope_parameters"], settings["layer_types"]
        settings |= {"model_type": "qwen2_vl", "sliding_window": 32768, "rope_theta": 100.0}
        settings["rope_scaling"] = {"type": "mrope", "mrope_section": [2, 2, 2]}
        (folder / "config.json").write_text(json.dumps(settings))
        self.assert_matches(folder, Sample("qwen2.5-vl"))

    def test_equal_ids_with_other_images_share_only_the_text_before_them(self):
        for name in [GEMMA, "qwen3-vl"]:
            with self.subTest(model=name):
                sample, model = Sample(name), self.model(name)
                rows = Safetensors.load(sample.path).tensors["embeddings"]
                half = len(rows.data) // 2
                other = self.altered(
                    name, embeddings=Tensor(rows.dtype, rows.shape, rows.data[half:] + rows.data[:half])
                )
                requests = [Request(sample.prompt, 6, path) for path in [sample.path, None, other, sample.path, None]]
                served = self.serve(model, requests, "--chunk", 13, "--block-size", 2, "--graphs", "--draft", "ngram")
                self.assert_same_results(served, self.one_at_a_time(model, requests))
                self.assertGreater(served.count("tokens shared"), 0)

    def test_hidden_states(self):
        """Layer 5 shares a cache, and is not narrowed to the wanted rows before it is tapped."""
        sample, path, layers = Sample(GEMMA), self.folder / "hidden.f32", [5, 0, 2]
        rows, layer_count, hidden = sample.expected["hidden_states"].shape
        values = sample.expected["hidden_states"].values()
        starts = [(row * layer_count + layer) * hidden for row in range(rows) for layer in layers]
        expected = [value for start in starts for value in values[start : start + hidden]]
        options = ["--hidden-states", path, "--hidden-layers", joined(layers), "--chunk", 12]
        options += ["--draft", MODELS / GEMMA, "--graphs"]
        self.generate(self.model(GEMMA), *sample.options(), *options)
        self.assert_close(array("f", path.read_bytes()), expected)
        self.serve(self.model(GEMMA), [Request(sample.prompt, 6, sample.path)] * 2, *options)
        self.assert_close(array("f", path.read_bytes()), 2 * expected[-6 * len(layers) * hidden :])


class Errors(MediaTest):
    def test_files(self):
        for name, changes, phrase in [
            (GEMMA, {"embeddings": None}, "embeddings is missing"),
            (GEMMA, {"embeddings": Tensor("F32", [20, 47], bytes(3760))}, "the prompt and the model imply [20, 48]"),
            (GEMMA, {"embeddings": Tensor("I32", [20, 48], bytes(3840))}, "expected F32, F16 or BF16"),
            (GEMMA, {"mm_token_type_ids": Tensor.of("I32", [30], [0] * 30)}, "imply [31]"),
            (GEMMA, {"mm_token_type_ids": Tensor.of("I32", [31], [4] * 31)}, "holds 4, expected 0 to 3"),
            (GEMMA, {"position_ids": Tensor.of("I32", [3, 31], [0] * 93)}, "no use for a tensor position_ids"),
            ("qwen2.5-vl", {"position_ids": None}, "position_ids is missing"),
            ("qwen2.5-vl", {"position_ids": Tensor.of("I64", [3, 30], [-1] * 90)}, "holds -1"),
            ("qwen2.5-vl", {"deepstack": Tensor("F32", [0], b"")}, "no use for a tensor deepstack"),
            ("qwen3-vl", {"deepstack": Tensor("BF16", [4, 18, 48], bytes(6912))}, "imply [3, 18, 48]"),
        ]:
            with self.subTest(phrase=phrase):
                path = self.altered(name, **changes)
                result = run("iop-generate", self.model(name), *Sample(name).options(path))
                self.assert_one_error(result, 1, path.name, phrase)

    def test_an_image_must_fit_one_step(self):
        result = run("iop-generate", self.model(GEMMA), *Sample(GEMMA).options(), "--chunk", 10)
        self.assert_one_error(result, 1, "an image of 11 tokens", "--chunk is 10")

    def test_positions_that_run_ahead_of_the_tokens(self):
        sample = Sample("qwen2.5-vl")
        path = self.altered("qwen2.5-vl", position_ids=Tensor.of("I32", [3, 30], list(range(100, 130)) * 3))
        requests = [Request(sample.prompt, 6, path)]
        alone = self.one_at_a_time(MODELS / "qwen2.5-vl", requests)
        self.assert_same_results(self.serve(MODELS / "qwen2.5-vl", requests, "--max-length", 135), alone)
        options = ["--requests", self.write_requests(requests), "--max-length", 134]
        self.assert_exit(run("iop-generate", MODELS / "qwen2.5-vl", *options), 1, "line 1: the request needs 135")

    def test_embeddings_that_are_not_finite_fail_their_request_alone(self):
        sample, model, logits = Sample(GEMMA), self.model(GEMMA), self.folder / "some.f32"
        damaged = self.altered(GEMMA, embeddings=Tensor("BF16", [20, 48], b"\xff" * 1920))
        requests = self.write_requests([Request(sample.prompt, 6, path) for path in [damaged, sample.path, damaged]])
        result = run("iop-generate", model, "--requests", requests, "--logits", logits)
        self.assert_exit(result, 1, "line 1: the logits of position 30 are not finite", "line 3:")
        self.assertEqual(result.stdout, f"\n{joined(sample.continuation)}\n\n")
        found, size = array("f", logits.read_bytes()), 6 * VOCABULARY
        self.assert_close(found[size : 2 * size], sample.logits[-size:])
        self.assertEqual(sum(map(math.isnan, found)), 2 * size)


if __name__ == "__main__":
    unittest.main()
