"""iop-generate against the logits that transformers gave. INFEROP_TEST_BACKEND names another backend than cpu."""

import json
import os
import unittest
from array import array
from statistics import median

from programs import MODELS, ProgramTest, Safetensors, Tensor, available_isas, edit_json, run, run_on_plugin

BACKEND = os.environ.get("INFEROP_TEST_BACKEND", "cpu")
LATENT = ["deepseek-v2", "deepseek-v3", "deepseek-v3-fp8"]
NAMES = ["llama", "llama-biases", "qwen2", "qwen3", "qwen3-moe", "gpt-oss", "gpt-oss-mxfp4"]
NAMES += ["qwen2.5-vl", "qwen3-vl", "gemma4-shared-kv", "gemma4-moe", *LATENT]
VOCABULARY = 97
# About the relative error of one rounded weight.
STEPS = {"int8": 2**-7, "fp8": 2**-5, "int4": 2**-3, "mxfp4": 2**-3}


def joined(ids):
    return ",".join(map(str, ids))


def expectations(folder):
    tensors = Safetensors.load(folder / "expected.safetensors").tensors
    return (tensors[name].values() for name in ["prompt", "continuation", "logits"])


def typical_error(found, expected):
    """The median error over the median magnitude."""
    return median(abs(a - b) for a, b in zip(found, expected, strict=True)) / median(map(abs, expected))


class GenerationTest(ProgramTest):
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


class Results(GenerationTest):
    def test_every_model(self):
        variants = [["--backend", "reference"], ["--chunk", 5], ["--chunk", 1, "--threads", 3]]
        variants += [["--isa", isa] for isa in available_isas()] if BACKEND == "cpu" else [[]]
        for name in NAMES:
            for options in variants:
                with self.subTest(model=name, options=options):
                    self.assert_matches(MODELS / name, *options)

    def test_a_device_whose_memory_the_host_cannot_touch(self):
        path = self.folder / "device.f32"
        for name, *options in [[name] for name in NAMES] + [
            ["deepseek-v3-fp8", "--prefill", "expanded", "--chunk", 16],
            ["gpt-oss", "--quantize", "int4"],
        ]:
            with self.subTest(model=name, options=options):
                prompt, _, _ = expectations(MODELS / name)
                _, expected = self.generate(MODELS / name, prompt, 2, *options, "--backend", "reference")
                arguments = [MODELS / name, "--tokens", joined(prompt), "--max-new", 2, "--logits", path, *options]
                self.assert_exit(run_on_plugin("complete", "iop-generate", *arguments), 0)
                self.assertEqual(array("f", path.read_bytes()), expected)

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
        for name in NAMES:
            prompt, _, _ = expectations(MODELS / name)
            whole = self.generate(MODELS / name, prompt, 4, "--batch-invariant", "--threads", 1)
            for chunk in [1, 7]:
                with self.subTest(model=name, chunk=chunk):
                    found = self.generate(MODELS / name, prompt, 4, "--batch-invariant", "--chunk", chunk)
                    self.assertEqual(found, whole)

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


class PublishedCheckpoints(GenerationTest):
    """What released checkpoints spell otherwise than the transformers that saved the tiny ones."""

    def test_configs(self):
        global_heads = {"global_head_dim": 32, "num_global_key_value_heads": 1}
        kimi = {"model_type": "kimi_k2", "scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}
        for name, without, changes in [
            ("gemma4-moe", ["per_layer_config", "layer_types", "tie_word_embeddings"], global_heads),
            ("gemma4-shared-kv", ["per_layer_config"], global_heads | {"use_bidirectional_attention": "vision"}),
            ("gpt-oss", ["layer_types", "swiglu_alpha", "attention_bias", "rms_norm_eps"], {}),
            ("qwen3-moe", ["num_local_experts"], {"num_experts": 6}),
            ("deepseek-v3", ["rope_interleave", "head_dim", "qk_head_dim"], kimi),
        ]:
            with self.subTest(model=name):
                folder = self.copy_model(name)
                edit_json(folder / "config.json", without=without, **changes)
                self.assert_matches(folder)

    def test_gemma_inside_a_multimodal_model(self):
        folder = self.copy_model("gemma4-shared-kv")
        settings = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps({"model_type": "gemma4", "text_config": settings}))
        stored = Safetensors.load(folder / "model.safetensors")
        tensors = stored.tensors
        for unused in ["k_proj", "v_proj", "k_norm"]:
            tensors[f"model.layers.4.self_attn.{unused}.weight"] = tensors[f"model.layers.0.self_attn.{unused}.weight"]
        stored.tensors = {name.replace("model.", "model.language_model.", 1): t for name, t in tensors.items()}
        stored.tensors["model.vision_tower.std_bias"] = Tensor("F32", [1], bytes(4))
        stored.save(folder / "model.safetensors")
        self.assert_matches(folder)

    def test_deepseek_with_its_prediction_layer(self):
        folder = self.copy_model("deepseek-v3-fp8")
        stored = Safetensors.load(folder / "model.safetensors")
        stored.tensors["model.layers.3.enorm.weight"] = stored.tensors["model.norm.weight"]
        stored.save(folder / "model.safetensors")
        self.assert_matches(folder)

    def test_deepseek_with_its_rotary_pairs_in_halves(self):
        folder = self.copy_model("deepseek-v3")
        edit_json(folder / "config.json", rope_interleave=False)
        stored = Safetensors.load(folder / "model.safetensors")
        for layer in range(3):
            for module, head_size in [("q_b_proj", 24), ("kv_a_proj_with_mqa", 40)]:
                tensor = stored.tensors[f"model.layers.{layer}.self_attn.{module}.weight"]
                size = len(tensor.data) // tensor.shape[0]
                rows = [tensor.data[start : start + size] for start in range(0, len(tensor.data), size)]
                for end in range(head_size, len(rows) + 1, head_size):
                    rows[end - 8 : end] = rows[end - 8 : end : 2] + rows[end - 7 : end : 2]
                tensor.data = b"".join(rows)
        self.assert_matches(stored.save(folder / "model.safetensors").parent)

    def test_unaligned_tensors(self):
        for name in ["deepseek-v3-fp8", "gpt-oss", "gemma4-shared-kv"]:
            with self.subTest(model=name):
                path = self.copy_model(name) / "model.safetensors"
                self.assert_matches(Safetensors.load(path).save(path, misalignment=1).parent)


class PrefillPaths(GenerationTest):
    def test_either_path(self):
        # Of 37 tokens, chunks of 5 give prefixes of 1 to 7 chunks, and chunks of 18 a last step of one token.
        for name in LATENT:
            for path in ["absorbed", "expanded"]:
                for options in [[], ["--chunk", 5], ["--chunk", 18], ["--chunk", 7, "--backend", "reference"]]:
                    with self.subTest(model=name, path=path, options=options):
                        self.assert_matches(MODELS / name, "--prefill", path, *options)

    def test_the_default_follows_the_length(self):
        for length, chosen, other in [(20, "absorbed", "expanded"), (512, "expanded", "absorbed")]:
            prompt = [i * i % VOCABULARY for i in range(length)]
            logits = {
                path: self.generate(MODELS / "deepseek-v2", prompt, 1, "--prefill", path)[1]
                for path in ["auto", chosen, other]
            }
            self.assertTrue(logits["auto"] == logits[chosen] != logits[other], length)

    def test_16_bit_activations(self):
        # Routing is a step function, so no tolerance holds for every token: the typical logit is compared.
        prompt, continuation, expected = expectations(MODELS / "deepseek-v3-fp8")
        for path in ["absorbed", "expanded"]:
            for dtype, unit_roundoff in [("f16", 2**-11), ("bf16", 2**-8)]:
                with self.subTest(path=path, dtype=dtype):
                    options = ["--prefill", path, "--dtype", dtype, "--chunk", 9]
                    _, logits = self.generate(MODELS / "deepseek-v3-fp8", prompt + continuation, 0, *options)
                    self.assertLess(typical_error(logits, expected), 20 * unit_roundoff)


class Quantisation(GenerationTest):
    def error_with(self, name, *options):
        prompt, continuation, expected = expectations(MODELS / name)
        return typical_error(self.generate(MODELS / name, prompt + continuation, 0, *options)[1], expected)

    def test_the_error_follows_the_precision(self):
        for name in ["llama", "qwen3-moe", "gpt-oss", "gemma4-moe", "deepseek-v3"]:
            with self.subTest(model=name):
                errors = {format: self.error_with(name, "--quantize", format) for format in ["none", *STEPS]}
                self.assertLess(errors["none"], 1e-4)
                for format, step in STEPS.items():
                    self.assertTrue(step / 10 < errors[format] < step * 6, errors)

    def test_a_quantised_head(self):
        for name in ["llama", "gemma4-moe"]:  # with a head of its own, and a tied one
            with self.subTest(model=name):
                error = self.error_with(name, "--quantize", "int8", "--quantize-head")
                self.assertLess(error, STEPS["int8"] * 6)
                self.assertNotEqual(error, self.error_with(name, "--quantize", "int8"))

    def test_smaller_groups_lose_less(self):
        for format, coarse in [("int8", []), ("int4", ["--group-size", 64])]:
            with self.subTest(format=format):
                fine = self.error_with("llama", "--quantize", format, "--group-size", 16)
                self.assertLess(fine, self.error_with("llama", "--quantize", format, *coarse))

    def test_8_bit_activations(self):
        for name, format in [("llama", "int8"), ("qwen3-moe", "int4"), ("deepseek-v3", "int8"), ("gpt-oss", "mxfp4")]:
            with self.subTest(model=name, format=format):
                error = self.error_with(name, "--quantize", format, "--activations", "int8")
                self.assertLess(error, (STEPS[format] + STEPS["int8"]) * 6)
                if BACKEND == "cpu":  # others may use the activations as given
                    self.assertNotEqual(error, self.error_with(name, "--quantize", format))

    def test_backends_agree_on_quantised_weights(self):
        prompt, _, _ = expectations(MODELS / "gemma4-shared-kv")
        for format in STEPS:
            with self.subTest(format=format):
                arguments = [MODELS / "gemma4-shared-kv", prompt, 1, "--quantize", format]
                _, expected = self.generate(*arguments, "--backend", "reference")
                self.assert_close(self.generate(*arguments)[1], expected, 1e-3)

    def test_matrices_that_are_stored_quantised_stay_so(self):
        self.assert_matches(MODELS / "deepseek-v3-fp8", "--quantize", "int4")


if __name__ == "__main__":
    unittest.main()
