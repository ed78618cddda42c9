"""Checkpoints as people really have them, and past the limits of their readers."""

import hashlib
import json
import os
import resource
import struct
import unittest

from programs import MODELS, Safetensors, edit_json, run
from served import ServingTest

INDEX = "model.safetensors.index.json"
SHARD = "model-00002-of-00003.safetensors"
PROMPT = ["--tokens", ",".join(map(str, range(20))), "--max-new", 2]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90344\n"
UNSET = ["quantization_config", "attention_chunk_size", "text_config", "rope_scaling", "num_experts", "pad_token_id"]


def respell(value, change):
    if isinstance(value, dict):
        return {name: respell(value[name], change) for name in reversed(value)}
    return [respell(item, change) for item in value] if isinstance(value, list) else change(value)


def spellings(settings):
    yield "\ufeff" + json.dumps(settings, indent="\t").replace("\n", "\r\n") + "\r\n"
    yield json.dumps(respell(settings, lambda value: float(value) if type(value) is int else value))
    yield json.dumps(dict.fromkeys(UNSET) | settings)
    yield json.dumps(settings | {"limits": [float("nan"), float("inf"), -float("inf")], "é": "猫"}, ensure_ascii=False)
    yield (
        '{"num_hidden_layers": 1, "rope_parameters": null,' + json.dumps(settings)[1:]
    )  # the last counts, as in Python
    if "text_config" not in settings:
        yield json.dumps({"model_type": "wrapper", "hidden_size": 7, "text_config": settings})
    if "rope_theta" in settings.get("rope_parameters", {}):
        rope = dict(settings["rope_parameters"])
        rope["type"] = rope.pop("rope_type")
        yield json.dumps(
            settings | {"rope_parameters": None, "rope_theta": rope.pop("rope_theta"), "rope_scaling": rope}
        )


class CheckpointTest(ServingTest):
    def assert_as_clean(self, folder, name):
        self.assert_same_bits(self.generate(folder, *PROMPT), self.generate(MODELS / name, *PROMPT))

    def assert_refused(self, folder, *phrases, **options):
        self.assert_one_error(run("iop-generate", folder, *PROMPT, **options), 1, *phrases)

    def hub_snapshot(self, name):
        entry = self.folder / "models--tiny"
        snapshot = entry / "snapshots/0a1b"
        snapshot.mkdir(parents=True)
        (entry / "blobs").mkdir()
        for path in (MODELS / name).iterdir():
            blob = hashlib.sha256(path.read_bytes()).hexdigest()
            (entry / "blobs" / blob).write_bytes(path.read_bytes())
            (snapshot / path.name).symlink_to(f"../../blobs/{blob}")
        return snapshot


class Configs(CheckpointTest):
    def test_every_spelling_of_every_family(self):
        for name in ["qwen2", "qwen3", "qwen3-moe", "qwen3-vl", "gpt-oss-mxfp4", "gemma4-moe", "deepseek-v3-fp8"]:
            folder, clean = self.copy_model(name), self.generate(MODELS / name, *PROMPT)
            for text in spellings(json.loads((folder / "config.json").read_text())):
                with self.subTest(model=name, text=text):
                    (folder / "config.json").write_bytes(text.encode())
                    self.assert_same_bits(self.generate(folder, *PROMPT), clean)

    def test_a_model_without_a_longest_sequence(self):
        folder = self.copy_model("qwen2")
        edit_json(folder / "config.json", max_position_embeddings=10**12)
        self.assert_as_clean(folder, "qwen2")

    def test_two_spellings_must_agree(self):
        for name, key, right, wrong, other in [
            ("qwen3-moe", "num_experts", 6, 5, "num_local_experts"),
            ("gpt-oss", "num_experts", 5, 4, "num_local_experts"),
            ("gemma4-moe", "global_head_dim", 32, 16, "per_layer_config"),
            ("gemma4-moe", "num_global_key_value_heads", 1, 2, "per_layer_config"),
            ("llama", "rope_scaling", {"factor": 8}, {"factor": 4}, "rope_parameters"),
        ]:
            with self.subTest(model=name, key=key):
                folder = self.copy_model(name)
                edit_json(folder / "config.json", **{key: right})
                self.assert_as_clean(folder, name)
                edit_json(folder / "config.json", **{key: wrong})
                self.assert_refused(folder, "config.json", key, other, "expected them to agree")

    def test_qwen_vl_needs_its_own_kind_of_mrope(self):
        for name, changes, phrase in [
            ("qwen2.5-vl", {"mrope_section": None}, "mrope_section is missing"),
            ("qwen2.5-vl", {"rope_theta": None}, "rope_theta is missing"),
            ("qwen3-vl", {"mrope_interleaved": None}, "mrope_interleaved is missing, expected true"),
        ]:
            with self.subTest(phrase=phrase):
                path = self.copy_model(name) / "config.json"
                text = json.loads(path.read_text())["text_config"]
                edit_json(path, text_config=text | {"rope_parameters": text["rope_parameters"] | changes})
                self.assert_refused(path.parent, phrase)


class Checkpoints(CheckpointTest):
    def test_a_hub_cache(self):
        snapshot = self.hub_snapshot("qwen3")
        self.assert_as_clean(f"{snapshot}/", "qwen3")
        self.assert_refused(snapshot.parents[1], "one of the folders in its snapshots/")
        (snapshot / SHARD).resolve().unlink()
        self.assert_refused(snapshot, SHARD, "a link to a file that is not there")

    def test_unaligned_shards_and_an_index_saved_on_windows(self):
        folder = self.copy_model("qwen3")
        for misalignment, path in enumerate(folder.glob("model-*"), start=1):
            Safetensors.load(path).save(path, misalignment=misalignment)
        (folder / INDEX).write_bytes(b"\xef\xbb\xbf" + (folder / INDEX).read_bytes().replace(b"\n", b"\r\n"))
        self.assert_as_clean(folder, "qwen3")

    def test_tied_embeddings_under_either_name_or_both(self):
        for names in [["lm_head.weight"], ["lm_head.weight", "model.embed_tokens.weight"]]:
            path = self.copy_model("qwen2") / "model.safetensors"
            stored = Safetensors.load(path)
            stored.tensors |= dict.fromkeys(names, stored.tensors.pop("model.embed_tokens.weight"))
            self.assert_as_clean(stored.save(path).parent, "qwen2")

    def test_embeddings_that_only_the_outer_config_ties(self):
        path = self.copy_model("qwen2") / "config.json"
        text = json.loads(path.read_text()) | {"tie_word_embeddings": False}
        path.write_text(json.dumps({"tie_word_embeddings": True, "text_config": text}))
        self.assert_as_clean(path.parent, "qwen2")

    def test_weights_behind_4_gib_of_a_sparse_file(self):
        path, gap = self.copy_model("llama") / "model.safetensors", 2**32 + 8
        contents = path.read_bytes()
        (size,) = struct.unpack_from("<Q", contents)
        header = {"visual.weight": {"dtype": "U8", "shape": [gap], "data_offsets": [0, gap]}}
        for name, entry in json.loads(contents[8 : 8 + size]).items():
            if "data_offsets" in entry:
                header[name] = entry | {"data_offsets": [gap + offset for offset in entry["data_offsets"]]}
        text = json.dumps(header).encode()
        with path.open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            file.seek(gap, os.SEEK_CUR)
            file.write(contents[8 + size :])
        self.assert_as_clean(path.parent, "llama")

    def test_what_a_download_leaves_in_place_of_a_file(self):
        for name in ["config.json", INDEX, SHARD]:
            path = self.copy_model("qwen3") / name
            whole = path.read_bytes()
            damages = [(LFS_POINTER, "Git LFS pointer"), (b"<!doctype html><title>Sign in</title>", "a web page")]
            damages += [(whole[:size], "cut off") for size in [1, 9, 30, len(whole) // 2, len(whole) - 3]]
            for contents, phrase in damages:
                with self.subTest(name=name, size=len(contents)):
                    path.write_bytes(contents)
                    self.assert_refused(path.parent, name, phrase)

    def test_a_tensor_in_two_shards(self):
        folder = self.copy_model("qwen3")
        stored = Safetensors.load(folder / SHARD)
        name, tensor = Safetensors.load(folder / SHARD.replace("2-of", "1-of")).tensors.popitem()
        stored.tensors[name] = tensor
        self.assert_refused(stored.save(folder / SHARD).parent, f"{name} is in both")


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))


def cap_time():
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


class Limits(CheckpointTest):
    """The kernel ends a refusal that takes 10 s of CPU time, and denies it more than 512 MiB."""

    def assert_refused_cheaply(self, folder, *phrases):
        # A sanitizer's own mappings do not fit under any cap.
        caps = (
            [cap_time, cap_memory] if run("iop-generate", "-h", preexec_fn=cap_memory).returncode == 0 else [cap_time]
        )
        self.assert_refused(folder, *phrases, preexec_fn=lambda: [cap() for cap in caps])

    def test_sizes_of_files(self):
        for name, limit in [("config.json", 4), (INDEX, 64)]:
            with self.subTest(name=name):
                path = self.copy_model("qwen3") / name
                os.truncate(path, limit * 2**20)
                self.assert_as_clean(path.parent, "qwen3")
                for size in [limit * 2**20 + 1, 2**36]:
                    os.truncate(path, size)
                    self.assert_refused_cheaply(path.parent, name, f"the limit is {limit} MiB")

    def test_settings(self):
        many = '"per_layer_config": {' + ",".join(['"1": {}'] * 300000) + "}"
        for name, member, phrase in [
            ("llama", '"num_hidden_layers": 1025', "from 1 to 1024"),
            ("llama", '"hidden_size": 1048577', "from 1 to 1048576"),
            ("llama", '"vocab_size": 1048576, "hidden_size": 1048576', "config.json implies [1048576, 1048576]"),
            ("qwen3-moe", '"num_local_experts": 1048576, "moe_intermediate_size": 1048576', "config.json implies"),
            ("gemma4-moe", many, "at most one entry for each layer"),
            ("gemma4-shared-kv", '"vocab_size_per_layer_input": 96', "from 97 to"),
            ("llama", '"notes": ' + "[" * 100000 + "]" * 100000, "nest"),
        ]:
            with self.subTest(member=member[:50]):
                path = self.copy_model(name) / "config.json"
                path.write_text(f"{path.read_text().rstrip()[:-1]}, {member}}}")
                self.assert_refused_cheaply(path.parent, "config.json", phrase)

    def test_values_in_an_index(self):
        path = self.copy_model("qwen3") / INDEX
        path.write_bytes(b'{"weight_map": [' + b"0," * 2**24 + b"0]}")
        self.assert_refused_cheaply(path.parent, INDEX, "values")

    def test_many_shards_and_long_headers(self):
        for count, padding, phrase in [(4097, 0, "the limit of 4096"), (200, 2**20, "the limit of 128 MiB")]:
            with self.subTest(phrase=phrase):
                folder = self.copy_model("qwen3")
                text = b'{"t": {"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}}' + b" " * padding
                (folder / "shard").write_bytes(struct.pack("<Q", len(text)) + text)
                for index in range(count):
                    (folder / str(index)).symlink_to("shard")
                entries = ",".join(f'"t": "{index}"' for index in range(count))
                (folder / INDEX).write_text(f'{{"weight_map": {{{entries}}}}}')
                self.assert_refused_cheaply(folder, phrase)


if __name__ == "__main__":
    unittest.main()
