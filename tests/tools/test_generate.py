"""iop-generate against the logits that transformers gave. INFEROP_TEST_BACKEND names another backend than cpu."""

import json
import os
import unittest
from array import array

from programs import MODELS, ProgramTest, Safetensors, Tensor, available_isas, edit_json, run

BACKEND = os.environ.get("INFEROP_TEST_BACKEND", "cpu")
NAMES = ["llama", "llama-biases", "qwen2", "qwen3"]
VOCABULARY = 97


def joined(ids):
    return ",".join(map(str, ids))


def expectations(folder):
    tensors = Safetensors.load(folder / "expected.safetensors").tensors
    return (tensors[name].values() for name in ["prompt", "continuation", "logits"])


class Results(ProgramTest):
    def generate(self, folder, tokens, count, *options):
        path = self.folder / "logits.f32"
        arguments = ["--tokens", joined(tokens), "--max-new", count, "--logits", path, "--backend", BACKEND]
        result = run("iop-generate", folder, *arguments, *options)
        self.assert_exit(result, 0, "tokens/s")
        return result.stdout, array("f", path.read_bytes())

    def assert_close(self, found, expected, tolerance):
        self.assertTrue(all(abs(a - b) <= tolerance for a, b in zip(found, expected, strict=True)))

    def assert_matches(self, folder, *options):
        prompt, continuation, expected = expectations(folder)
        printed, logits = self.generate(folder, prompt, len(continuation), *options)
        self.assertEqual(printed, joined(continuation) + "\n")
        self.assert_close(logits, expected, 1e-3)

    def test_every_model(self):
        variants = [["--backend", "reference"], ["--chunk", 5], ["--chunk", 1, "--threads", 3]]
        variants += [["--isa", isa] for isa in available_isas()] if BACKEND == "cpu" else [[]]
        for name in NAMES:
            for options in variants:
                with self.subTest(model=name, options=options):
                    self.assert_matches(MODELS / name, *options)

    def test_without_a_logits_file(self):
        prompt, continuation, _ = expectations(MODELS / "qwen2")
        options = ["--max-new", len(continuation), "--chunk", 16, "--ranks", 1, "--backend", BACKEND]
        result = run("iop-generate", MODELS / "qwen2", "--tokens", joined(prompt).replace(",", ", "), *options)
        self.assertEqual(result.stdout, joined(continuation) + "\n")

    def test_no_new_tokens_scores_the_prompt(self):
        prompt, _, expected = expectations(MODELS / "llama")
        printed, logits = self.generate(MODELS / "llama", prompt, 0)
        self.assertEqual(printed, "\n")
        self.assert_close(logits, expected[: (len(prompt) - 1) * VOCABULARY], 1e-3)

    def test_16_bit_activations(self):
        prompt, continuation, expected = expectations(MODELS / "qwen3")
        _, in_f32 = self.generate(MODELS / "qwen3", prompt + continuation, 0)
        for dtype, unit_roundoff in [("f16", 2**-11), ("bf16", 2**-8)]:
            with self.subTest(dtype=dtype):
                _, logits = self.generate(MODELS / "qwen3", prompt + continuation, 0, "--dtype", dtype)
                self.assertNotEqual(logits, in_f32)
                roundings = 20  # from an embedding to its logits
                self.assert_close(logits, expected, roundings * unit_roundoff * max(map(abs, expected)))

    @unittest.skipUnless(BACKEND == "cpu", "other backends may refuse the mode")
    def test_batch_invariant_bits_ignore_chunks_and_threads(self):
        prompt, _, _ = expectations(MODELS / "qwen2")
        whole = self.generate(MODELS / "qwen2", prompt, 4, "--batch-invariant", "--threads", 1)
        for chunk in [1, 7]:
            self.assertEqual(self.generate(MODELS / "qwen2", prompt, 4, "--batch-invariant", "--chunk", chunk), whole)

    def test_unaligned_f32_weights_and_unused_buffers(self):
        folder = self.copy_model("llama")
        stored = Safetensors.load(folder / "model.safetensors")
        for tensor in stored.tensors.values():
            tensor.dtype, tensor.data = "F32", array("I", (code << 16 for code in array("H", tensor.data))).tobytes()
        stored.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = Tensor("F64", [1], bytes(8))
        stored.save(folder / "model.safetensors", misalignment=1)
        self.assert_matches(folder)

    def test_a_saved_head_counts_although_the_config_ties_it(self):
        folder = self.copy_model("llama")
        edit_json(folder / "config.json", tie_word_embeddings=True)
        self.assert_matches(folder)

    def test_windows_without_layer_types(self):
        folder = self.copy_model("qwen2")
        edit_json(folder / "config.json", without=["layer_types"])
        self.assert_matches(folder)

    def test_a_window_that_is_switched_off(self):
        folder = self.copy_model("qwen3")
        edit_json(folder / "config.json", without=["layer_types"], sliding_window=4, max_window_layers=0)
        self.assert_matches(folder)

    def test_other_spellings_of_the_config(self):
        settings = json.loads((MODELS / "llama/config.json").read_text())
        rope = settings["rope_parameters"]
        older = {name: value for name, value in settings.items() if name not in ["rope_parameters", "head_dim"]}
        for text in [
            "\ufeff" + json.dumps(settings, indent="\t").replace("\n", "\r\n"),
            json.dumps({name: float(value) if type(value) is int else value for name, value in settings.items()}),
            json.dumps(settings | dict.fromkeys(["head_dim", "mlp_bias", "sliding_window", "quantization_config"])),
            json.dumps(settings | {"time_step_limit": [float("nan"), float("inf")]}),
            json.dumps({"model_type": "wrapper", "hidden_size": 7, "text_config": settings}),
            json.dumps(older | {"rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}),
        ]:
            with self.subTest(text=text):
                folder = self.copy_model("llama")
                (folder / "config.json").write_bytes(text.encode())
                self.assert_matches(folder)


if __name__ == "__main__":
    unittest.main()
