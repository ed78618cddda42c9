"""Whatever is wrong, iop-generate says so in one line and leaves nothing half-written."""

import resource
import signal
import subprocess
import time
import unittest

from programs import BIN, MODELS, ProgramTest, Safetensors, Tensor, edit_json, run

INDEX = "model.safetensors.index.json"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90344\n"


def generate(folder, *arguments, **options):
    return run("iop-generate", folder, "--tokens", "1,2,3", *arguments, **options)


class Errors(ProgramTest):
    def test_settings(self):
        for model, changes, phrase in [
            ("llama", {"model_type": "mamba"}, 'model_type is "mamba", expected llama, qwen2 or qwen3'),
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

    def with_final_norm(self, tensor):
        path = self.copy_model("llama") / "model.safetensors"
        stored = Safetensors.load(path)
        del stored.tensors["model.norm.weight"]
        stored.tensors |= {"model.norm.weight": tensor} if tensor else {}
        return stored.save(path).parent

    def test_damaged_tensors(self):
        for tensor, phrase in [
            (None, "no tensor model.norm.weight"),
            (Tensor("I16", [48], bytes(96)), "model.norm.weight is I16"),
            (Tensor("BF16", [48], b"\xff" * 96), "not finite"),
        ]:
            with self.subTest(phrase=phrase):
                self.assert_one_error(generate(self.with_final_norm(tensor)), 1, phrase)

    def test_arguments(self):
        for arguments, code, phrase in [
            (["--tokens", "1,97"], 1, 'token 2 of --tokens is "97", expected an id from 0 to 96'),
            (["--tokens", "-1"], 1, '"-1"'),
            (["--tokens", "1,,2"], 1, "token 2"),
            (["--tokens", "1 2"], 1, '"1 2"'),
            (["--tokens", ""], 1, "token 1"),
            (["--max-new", "-1"], 2, "--max-new"),
            (["--dtype", "fp8"], 2, "f32, f16 or bf16"),
            (["--ranks", "2"], 2, "only one rank"),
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
