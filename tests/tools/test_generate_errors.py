"""Whatever is wrong, iop-generate says so in one line and leaves nothing half-written."""

import resource
import signal
import subprocess
import time
import unittest

from programs import BIN, MODELS, ProgramTest, Safetensors, Tensor, edit_json, run

INDEX = "model.safetensors.index.json"
FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90344\n"


def generate(folder, *arguments, **options):
    return run("iop-generate", folder, "--tokens", "1,2,3", *arguments, **options)


class Errors(ProgramTest):
    def test_settings(self):
        for model, changes, phrase in [
            ("llama", {"model_type": "mamba"}, 'model_type is "mamba", expected one of llama, qwen2, qwen3,'),
            ("llama", {"hidden_act": "relu"}, 'hidden_act is "relu"'),
            ("llama", {"quantization_config": {"bits": 4}}, "quantization_config is"),
            ("llama", {"sliding_window": 8}, "sliding_window is 8"),
            ("llama", {"is_causal": False}, "is_causal"),
            ("llama", {"hidden_size": None}, "hidden_size is missing"),
            ("llama", {"hidden_size": "48"}, 'hidden_size is "48"'),
            ("llama", {"hidden_size": 47.5}, "hidden_size is 47.5"),
            ("llama", {"vocab_size": float("inf")}, "vocab_size is Infinity"),
            ("llama", {"num_attention_heads": 0}, "num_attention_heads is 0"),
            ("llama", {"num_key_value_heads": 3}, "a multiple of num_key_value_heads = 3"),
            ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps is NaN"),
            ("llama", {"tie_word_embeddings": "false"}, "expected true or false"),
            ("llama", {"rope_parameters": {"rope_type": "spiral"}}, "spiral"),
            ("llama", {"intermediate_size": 70}, "gate_proj.weight has the shape [72, 48], but config.json implies"),
            ("llama", {"num_hidden_layers": 1}, "has no place in the model"),
            ("llama-biases", {"mlp_bias": False}, "down_proj.bias has no place"),
            ("qwen2", {"layer_types": ["full_attention"]}, "as long as num_hidden_layers"),
            ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
            ("qwen2", {"use_sliding_window": False}, "sliding_attention"),
            ("llama", {"final_logit_softcapping": 30}, "final_logit_softcapping is 30"),
            ("llama", {"quantization_config": {"quant_method": "mxfp4"}}, "quantization_config is"),
            ("qwen3-moe", {"num_experts_per_tok": 7}, "num_experts_per_tok is 7, expected a whole number from 1 to 6"),
            ("qwen3-moe", {"num_local_experts": None}, "num_experts is missing"),
            ("qwen3-moe", {"num_local_experts": 5}, "mlp.gate.weight has the shape [6, 48]"),
            ("qwen3-moe", {"mlp_only_layers": [3]}, "one of mlp_only_layers is 3"),
            ("qwen3-moe", {"mlp_only_layers": 1}, "mlp_only_layers is 1"),
            ("qwen3-moe", {"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
            ("gpt-oss", {"swiglu_limit": -7}, "swiglu_limit is -7"),
            ("gpt-oss", {"rope_parameters": None}, "rope_parameters is missing"),
            ("gpt-oss", {"rope_parameters": {"rope_type": "default"}}, "rope_theta is missing"),
            ("gpt-oss", {"attention_bias": False}, "k_proj.bias has no place"),
            ("gpt-oss-mxfp4", {"intermediate_size": 64}, "gate_up_proj_blocks has the shape [5, 64, 2, 16]"),
            ("gemma4-moe", {"hidden_activation": "relu"}, 'hidden_activation is "relu"'),
            ("gemma4-moe", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
            ("gemma4-moe", {"attn_logit_softcapping": 50}, "attn_logit_softcapping is 50"),
            ("gemma4-moe", {"final_logit_softcapping": 0}, "final_logit_softcapping is 0"),
            ("gemma4-moe", {"rope_parameters": None}, "rope_parameters is missing"),
            ("gemma4-moe", {"top_k_experts": None}, "top_k_experts is missing"),
            ("gemma4-moe", {"enable_moe_block": False}, "has no place"),
            ("gemma4-moe", {"per_layer_config": {"2": {}}}, "expected a layer from 0 to 1"),
            ("gemma4-moe", {"per_layer_config": [32]}, "per_layer_config is"),
            ("gemma4-moe", {"per_layer_config": {"1": {"sliding_window": 4}}}, "only head_dim and"),
            ("gemma4-moe", {"per_layer_config": {"1": {"num_key_value_heads": 3}}}, "num_key_value_heads = 3"),
            ("gemma4-shared-kv", {"num_kv_shared_layers": 5}, "num_kv_shared_layers is 5"),
            ("gemma4-shared-kv", {"num_kv_shared_layers": 6}, "num_kv_shared_layers is 6"),
            ("deepseek-v2", {"topk_method": "noaux_tc"}, "greedy or group_limited_greedy"),
            ("deepseek-v2", {"norm_topk_prob": True}, "norm_topk_prob is true"),
            ("deepseek-v2", {"n_shared_experts": 0}, "shared_experts.down_proj.weight has no place"),
            ("deepseek-v3", {"scoring_func": "softmax"}, 'scoring_func is "softmax"'),
            ("deepseek-v3", {"moe_layer_freq": 2}, "moe_layer_freq is 2"),
            ("deepseek-v3", {"attention_bias": True}, "attention_bias is true"),
            ("deepseek-v3", {"n_group": 3}, "n_group is 3"),
            ("deepseek-v3", {"n_group": 8}, "at least 2 experts"),
            ("deepseek-v3", {"topk_group": 5}, "topk_group is 5"),
            ("deepseek-v3", {"topk_group": 1}, "num_experts_per_tok is 3, expected a whole number from 1 to 2"),
            ("deepseek-v3", {"v_head_dim": 16}, "kv_b_proj.weight has the shape [112, 32]"),
            ("deepseek-v3", {"num_hidden_layers": 1}, "model.layers.2."),
            ("deepseek-v3-fp8", {"quantization_config": FP8}, "weight_scale_inv has the shape [4, 3]"),
            ("deepseek-v3-fp8", {"quantization_config": FP8 | {"weight_block_size": [0, 1]}}, "weight_block_size is"),
            ("deepseek-v3-fp8", {"quantization_config": FP8 | {"fmt": "e5m2"}}, 'fmt is "e5m2"'),
            ("deepseek-v3-fp8", {"quantization_config": FP8 | {"activation_scheme": "static"}}, "static"),
        ]:
            with self.subTest(changes=changes):
                folder = self.copy_model(model)
                edit_json(folder / "config.json", **changes)
                self.assert_one_error(generate(folder), 1, "config.json", phrase)

    def test_damaged_files(self):
        for model, name, damage, phrase in [
            ("llama", "config.json", None, "No such file"),
            ("llama", "config.json", lambda _: b"", "empty"),
            ("llama", "config.json", lambda _: b"[]", "expected an object"),
            ("llama", "config.json", lambda data: data.replace(b"48,", b"48"), "at line"),
            ("llama", "config.json", lambda data: data.decode().encode("utf-16"), "UTF-16"),
            ("llama", "model.safetensors", None, "only safetensors are read"),
            ("llama", "model.safetensors", lambda _: b"", "cut off"),
            ("llama", "model.safetensors", lambda data: data[:-1], "cut off"),
            ("llama", "model.safetensors", lambda _: LFS_POINTER, "Git LFS pointer"),
            ("qwen3", "model-00002-of-00003.safetensors", None, "No such file"),
            ("qwen3", INDEX, lambda _: b"{}", "weight_map is missing"),
            ("qwen3", INDEX, lambda data: data[:50], "JSON"),
            ("qwen3", INDEX, lambda data: data.replace(b'"model-', b'"../model-'), "in the same folder"),
            ("qwen3", INDEX, lambda data: data.replace(b"00003-of", b"00001-of"), "puts it there"),
        ]:
            with self.subTest(name=name, phrase=phrase):
                path = self.copy_model(model) / name
                path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
                self.assert_one_error(generate(path.parent), 1, name, phrase)

    def with_tensors(self, model, changes):
        path = self.copy_model(model) / "model.safetensors"
        stored = Safetensors.load(path)
        stored.tensors = {name: tensor for name, tensor in (stored.tensors | changes).items() if tensor}
        return stored.save(path).parent

    def test_damaged_tensors(self):
        for tensor, phrase in [
            (None, "no tensor model.norm.weight"),
            (Tensor("I16", [48], bytes(96)), "model.norm.weight is I16"),
            (Tensor("BF16", [48], b"\xff" * 96), "not finite"),
        ]:
            with self.subTest(phrase=phrase):
                self.assert_one_error(generate(self.with_tensors("llama", {"model.norm.weight": tensor})), 1, phrase)

    def test_damaged_matrices(self):
        expert = "model.layers.1.mlp.experts.5.up_proj.weight"
        for model, changes, options, phrase in [
            ("deepseek-v3", {expert: None}, [], f"no tensor {expert}"),
            (
                "deepseek-v3",
                {expert: Tensor("BF16", [20, 48], b"\xff" * 1920)},
                ["--quantize", "int8"],
                "1.mlp.experts",
            ),
            ("deepseek-v3-fp8", {f"{expert}_scale_inv": None}, [], f"{expert} is F8_E4M3, expected F32"),
            ("deepseek-v3-fp8", {expert: Tensor("BF16", [20, 48], bytes(1920))}, [], f"{expert} is BF16, expected fp8"),
            ("gpt-oss-mxfp4", {"model.layers.1.mlp.experts.down_proj_scales": None}, [], "down_proj_scales"),
        ]:
            with self.subTest(phrase=phrase):
                self.assert_one_error(generate(self.with_tensors(model, changes), *options), 1, phrase)

    def test_arguments(self):
        for arguments, code, phrase in [
            (["--tokens", "1,97"], 1, 'token 2 of --tokens is "97", expected an id from 0 to 96'),
            (["--tokens", "-1"], 1, '"-1"'),
            (["--tokens", "1,,2"], 1, "token 2"),
            (["--tokens", "1 2"], 1, '"1 2"'),
            (["--tokens", ""], 1, "token 1"),
            (["--max-new", "-1"], 2, "--max-new"),
            (["--dtype", "fp8"], 2, "f32, f16 or bf16"),
            (["--quantize", "q4_k"], 2, "none, int8, fp8, int4 or mxfp4"),
            (["--activations", "fp8"], 2, "float or int8"),
            (["--group-size", "32", "--quantize", "fp8"], 2, "int8 or int4"),
            (["--quantize-head"], 2, "needs --quantize"),
            (["--activations", "int8"], 1, "add --quantize"),
            (["--prefill", "fast"], 2, "auto, absorbed or expanded"),
            (["--prefill", "expanded", "--batch-invariant"], 2, "needs the absorbed path"),
            (["--ranks", "65"], 2, "--ranks"),
            (["--logits", self.folder / "absent/logits"], 1, "cannot write"),
            (["--logits", "/dev/full"], 1, "No space left"),
            (["extra"], 2, "one argument too many"),
        ]:
            with self.subTest(arguments=arguments):
                self.assert_one_error(generate(MODELS / "llama", *arguments), code, phrase)
        self.assert_one_error(run("iop-generate", MODELS / "llama"), 2, "--tokens is missing")
        self.assert_one_error(generate(MODELS / "llama/config.json"), 1, "expected the folder")


class LogitsFile(ProgramTest):
    def setUp(self):
        super().setUp()
        self.path = self.folder / "logits"
        self.path.write_text("earlier")

    def assert_untouched(self):
        self.assertEqual(list(self.folder.iterdir()), [self.path])
        self.assertEqual(self.path.read_text(), "earlier")

    def test_a_failed_write_keeps_the_earlier_file(self):
        def limit_file_size():
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

        result = generate(MODELS / "llama", "--logits", self.path, preexec_fn=limit_file_size)
        self.assert_one_error(result, 1, "File too large")
        self.assert_untouched()

    def test_a_signal_keeps_the_earlier_file(self):
        arguments = [MODELS / "llama", "--tokens", "1", "--max-new", "100000", "--logits", self.path]
        with subprocess.Popen([BIN / "iop-generate", *arguments], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and len(list(self.folder.iterdir())) < 2:
                time.sleep(0.01)
            process.terminate()
        self.assertEqual(process.returncode, -signal.SIGTERM)
        self.assert_untouched()

    def test_a_link_is_written_through(self):
        link = self.folder / "link"
        link.symlink_to(self.path)
        self.assert_exit(generate(MODELS / "llama", "--max-new", 2, "--logits", link), 0)
        self.assertEqual(self.path.stat().st_size, (3 - 1 + 2) * 97 * 4)


if __name__ == "__main__":
    unittest.main()
