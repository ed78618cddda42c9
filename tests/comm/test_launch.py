"""iop-generate's ranks as processes: what each holds, and how a job ends when one of them fails."""

import contextlib
import json
import os
import signal
import struct
import subprocess
import time
import unittest
from pathlib import Path

from launch import mpirun
from programs import BIN, MODELS, ProgramTest, edit_json, run, run_on_plugin

LLAMA = MODELS / "llama"


def status_of(pid):
    return dict(
        line.split(":\t", 1)
        for line in Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
        if ":\t" in line
    )


def children_of(pid):
    children = []
    for other in sorted(int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with contextlib.suppress(OSError):  # it may have ended
            children += [other] * (int(status_of(other)["PPid"]) == pid)
    return children


class LaunchTest(ProgramTest):
    def start(self, model, *options):
        """A job that has answered one request from its standard input, and the ids of its ranks."""
        words = [BIN / "iop-generate", model, "--requests", "-", "--max-new", 2, "--threads", 1, *options]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        job = subprocess.Popen(list(map(str, words)), text=True, **pipes)
        self.addCleanup(job.__exit__, None, None, None)
        self.addCleanup(job.kill)
        self.assertTrue(self.ask(job))
        return job, [job.pid, *children_of(job.pid)]

    def ask(self, job):
        job.stdin.write("1,2,3\n")
        job.stdin.flush()
        return job.stdout.readline()

    def assert_ends(self, job, code, *phrases):
        """Every rank holds the pipes, so their end shows that all have ended."""
        errors = job.stderr.read()
        self.assertEqual(job.wait(), code, errors)
        for phrase in phrases:
            self.assertIn(phrase, errors)


class Failures(LaunchTest):
    def test_an_idle_input_is_not_a_stall(self):
        job, _ = self.start(LLAMA, "--ranks", 2, "--timeout", 3)
        time.sleep(3.5)
        self.assertTrue(self.ask(job))
        job.stdin.close()
        self.assert_ends(job, 0)

    def test_a_killed_rank_is_named(self):
        job, ranks = self.start(LLAMA, "--ranks", 2)
        os.kill(ranks[1], signal.SIGKILL)
        self.assert_ends(job, 1, "rank 1 has ended")

    def test_the_others_end_when_the_first_is_killed(self):
        job, _ = self.start(LLAMA, "--ranks", 3)
        job.kill()
        self.assert_ends(job, -signal.SIGKILL, "rank 1: ", "rank 2: ", "rank 0 has ended")

    def test_a_stopped_rank_is_named(self):
        job, ranks = self.start(LLAMA, "--ranks", 2, "--timeout", 3)
        os.kill(ranks[1], signal.SIGSTOP)
        self.assert_ends(job, 1, "rank 1 did not arrive within 3 s")

    def test_refusals_are_one_line(self):
        gemma, gpt_oss = MODELS / "gemma4-shared-kv", self.copy_model("gpt-oss")
        edit_json(gpt_oss / "config.json", num_local_experts=3)
        for model, options, code, phrase in [
            (LLAMA, ["--ranks", 65], 2, "1 to 64"),
            (LLAMA, ["--ranks", 5], 1, "4 query heads, too few for 5 ranks"),
            (gpt_oss, ["--ranks", 4], 1, "3 experts, too few for 4 ranks"),
            (gemma, ["--ranks", 4, "--pipeline"], 1, "layers 2 to 5 share caches"),
            (LLAMA, ["--pipeline", "--context-parallel"], 2, "exclude each other"),
            (LLAMA, ["--timeout", "soon"], 2, "--timeout"),
            (LLAMA, ["--ranks", 2, "--graphs"], 2, "--graphs"),
            (LLAMA, ["--ranks", 2, "--context-parallel", "--prefill", "expanded"], 2, "absorbed"),
            (LLAMA, ["--ranks", 2, "--context-parallel", "--draft", "ngram", "--draft-branches", 2], 2, "branches"),
            (self.folder / "nothing", ["--ranks", 3], 1, "nothing"),
            (LLAMA, ["--ranks", 3, "--logits", self.folder / "no" / "file"], 1, "No such file"),
        ]:
            with self.subTest(options=options):
                self.assert_one_error(run("iop-generate", model, "--tokens", "1,2", *options), code, phrase)

    def test_no_room_for_the_buffers(self):
        result = run("iop-generate", LLAMA, "--tokens", 1, "--ranks", 3, variables={"IOP_SHM_FOLDER": "/dev/null/shm"})
        self.assert_one_error(result, 1, "cannot reserve", "/dev/null/shm")

    def test_a_device_is_refused(self):
        self.assert_one_error(run_on_plugin("complete", "iop-generate", LLAMA, "--tokens", 1, "--ranks", 2), 1, "host")

    def test_a_fault_that_only_a_later_rank_sees(self):
        folder = self.copy_model("llama")
        path = folder / "model.safetensors"
        path.write_bytes(path.read_bytes().replace(b"layers.1.mlp.up_proj", b"layers.1.mlp.xx_proj"))
        logits = self.folder / "logits.f32"
        result = run("iop-generate", folder, "--tokens", "1,2", "--ranks", 2, "--pipeline", "--logits", logits)
        self.assert_one_error(result, 1, "rank 1: ", "layers.1.mlp.up_proj")
        self.assertFalse(logits.exists())

    def test_mpirun_decides_the_ranks(self):
        result = mpirun(*[[BIN / "iop-generate", LLAMA, "--tokens", 1, "--ranks", 3]] * 2)
        self.assert_exit(result, 2, "--ranks is 3, but mpirun started 2")


class Memory(LaunchTest):
    def write_model(self, hidden=512, inner=2048, vocabulary=4096, layers=4):
        """A Llama of 80 MiB, all zeros, in a sparse file."""
        shapes = {"model.embed_tokens": [vocabulary, hidden], "lm_head": [vocabulary, hidden], "model.norm": [hidden]}
        in_layer = {f"self_attn.{letter}_proj": [hidden, hidden] for letter in "qkvo"}
        in_layer |= {"mlp.gate_proj": [inner, hidden], "mlp.up_proj": [inner, hidden], "mlp.down_proj": [hidden, inner]}
        in_layer |= {"input_layernorm": [hidden], "post_attention_layernorm": [hidden]}
        shapes |= {f"model.layers.{i}.{name}": shape for i in range(layers) for name, shape in in_layer.items()}
        header, end = {}, 0
        for name, shape in shapes.items():
            size = 4 * shape[0] * (shape[1] if len(shape) > 1 else 1)
            header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": [end, end + size]}
            end += size
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        folder = self.copy_model("llama")
        (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text)
        os.truncate(folder / "model.safetensors", 8 + len(text) + end)
        sizes = {"hidden_size": hidden, "intermediate_size": inner, "vocab_size": vocabulary, "head_dim": hidden // 4}
        edit_json(folder / "config.json", num_hidden_layers=layers, num_key_value_heads=4, **sizes)
        return folder

    def own_mebibytes(self, model, *options):
        job, ranks = self.start(model, "--cache-blocks", 1, "--batch", 1, *options)
        held = [int(status_of(pid)["RssAnon"].split()[0]) / 1024 for pid in ranks]
        job.stdin.close()
        self.assert_ends(job, 0)
        return held

    def test_each_rank_holds_its_part(self):
        model = self.write_model()
        (idle,), (alone,) = self.own_mebibytes(LLAMA), self.own_mebibytes(model)
        self.assertGreater(alone - idle, 70)
        for mode in [[], ["--context-parallel"], ["--pipeline"]]:
            with self.subTest(mode=mode):
                held = self.own_mebibytes(model, "--ranks", 4, *mode)
                self.assertEqual(len(held), 4)
                self.assertLess(max(held) - idle, 0.4 * (alone - idle), held)


if __name__ == "__main__":
    unittest.main()
