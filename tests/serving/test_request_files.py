"""What --requests reads, how a bad line fails, and how long it can go on."""

import os
import random
import re
import subprocess
import threading
import unittest
from pathlib import Path

from programs import BIN, MODELS, run
from served import EFFORT, ServingTest, joined

LLAMA = MODELS / "llama"


class RequestsTest(ServingTest):
    def serve_bytes(self, contents, *options):
        path = self.folder / "requests.txt"
        path.write_bytes(contents)
        return run("iop-generate", LLAMA, "--requests", path, "--max-new", 4, "--threads", 1, *options)

    def answer(self, ids, count=4):
        return run("iop-generate", LLAMA, "--tokens", ids, "--max-new", count).stdout


class Lines(RequestsTest):
    def test_files_as_people_have_them(self):
        expected = self.answer("1,2,3") + self.answer("44")
        for contents in [
            b"1,2,3\n44\n",
            b"1,2,3\n44",
            b"\xef\xbb\xbf1,2,3\r\n44\r\n",
            b" 1, 2,\t3 \n44\n\n \r\n",
            b"[1, 2, 3]\n[44]\n",
            b"1,2,3;\n44 ; max-new = 4\n",
        ]:
            with self.subTest(contents=contents):
                result = self.serve_bytes(contents)
                self.assert_exit(result, 0, "2 served, 0 failed")
                self.assertEqual(result.stdout, expected)

    def test_no_requests_and_no_new_tokens(self):
        for contents, expected in [(b"", ""), (b"\n\n", ""), (b"1; max-new=0\n1,2; max-new=0\n", "\n\n")]:
            result = self.serve_bytes(contents)
            self.assertEqual((result.returncode, result.stdout), (0, expected))

    def test_a_bad_line_fails_alone(self):
        bad = [
            (b"1,two,3", 'token 2 is "two", expected an id from 0 to 96'),
            (b"1,97", 'token 2 is "97"'),
            (b"-1", 'token 1 is "-1"'),
            (b"1," + b"9" * 30, "token 2"),
            (b"1,,2", "token 2"),
            (b"1.5", '"1.5"'),
            (b"1 2 3", "separate ids by commas"),
            (b"1;2;3", "separate ids by commas"),
            (b"[1, 2", "token 1"),
            (b"", "the line is empty"),
            (b"1\0,2", "NUL"),
            (b"1; max-new=-1", 'max-new is "-1"'),
            (b"1; temperature=1", "expected max-new=N or media=FILE"),
            (b"1; media=", "media is empty"),
            (b"1; media=absent.safetensors", "absent.safetensors: No such file"),
            (b"1," * 61 + b"1", "larger than the whole cache, which holds 64"),
            (b"1; max-new=65", "larger than the whole cache"),
            (b"1," * 100000 + b"1", "larger than the whole cache"),
        ]
        result = self.serve_bytes(b"".join(line + b"\n1,2,3\n" for line, _ in bad), "--cache-blocks", 4)
        self.assert_exit(result, 1, f"{len(bad)} served, {len(bad)} failed")
        self.assertEqual(result.stdout, ("\n" + self.answer("1,2,3")) * len(bad))
        messages = [line for line in result.stderr.splitlines() if line.startswith("iop-generate: ")]
        for index, (message, (_, phrase)) in enumerate(zip(messages, bad, strict=True)):
            self.assertIn(f"requests.txt: line {2 * index + 1}: ", message)
            self.assertIn(phrase, message)

    def test_a_request_that_fills_the_whole_cache(self):
        ids = joined(range(61))
        result = self.serve_bytes(f"{ids}\n".encode() * 3, "--cache-blocks", 4, "--draft", "ngram")
        self.assertEqual(result.stdout, self.answer(ids) * 3)

    def test_options(self):
        for options, code, phrase in [
            (["--requests", self.folder / "absent"], 1, "absent: No such file"),
            (["--requests", self.folder], 1, "Is a directory"),
            (["--tokens", "1"], 2, "exclude each other"),
            (["--media", "cat"], 2, "media=FILE"),
            (["--logits", "/dev/stdout"], 1, "it is a pipe"),
            (["--cache-dtype", "8"], 2, "f32, f16, bf16, fp8 or int8"),
            (["--cache-blocks", 2**24, "--block-size", 4096], 1, "slots of 32 bits"),
            (["--batch", 0], 2, "--batch"),
            (["--draft", self.folder / "absent"], 1, "--draft: "),
            (["--draft-depth", 2], 2, "need --draft"),
            (["--draft", "ngram", "--draft-branches", 5], 2, "from 1 to 4"),
            (["--hidden-layers", "0"], 2, "need each other"),
            (["--hidden-layers", "0,x", "--hidden-states", self.folder / "hidden"], 2, '"0,x"'),
            (["--hidden-layers", "2", "--hidden-states", self.folder / "hidden"], 1, "no layer 2"),
            (["--hidden-layers", 0, "--hidden-states", self.folder / "a", "--logits", f"{self.folder}/./a"], 1, "same"),
        ]:
            with self.subTest(options=options):
                self.assert_one_error(self.serve_bytes(b"1\n", *options), code, phrase)
                self.assertEqual(os.listdir(self.folder), ["requests.txt"])


class Pipes(RequestsTest):
    def start(self, model, *options):
        command = [BIN / "iop-generate", model, "--requests", "-", "--threads", "1", *map(str, options)]
        # AddressSanitizer would otherwise hold freed memory back.
        variables = os.environ | {"ASAN_OPTIONS": "quarantine_size_mb=0:thread_local_quarantine_size_kb=0"}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen(command, text=True, env=variables, **pipes)
        self.addCleanup(process.communicate)
        return process

    def ask(self, process, lines):
        writer = threading.Thread(target=lambda: print(*lines, sep="\n", file=process.stdin, flush=True))
        writer.start()
        answers = [process.stdout.readline() for _ in lines]
        writer.join()
        return answers

    def test_an_answer_comes_before_the_next_request(self):
        process = self.start(LLAMA, "--max-new", 4)
        for ids in ["1,2,3", "44"]:
            self.assertEqual(self.ask(process, [ids]), [self.answer(ids)])

    @unittest.skipIf("ASAN_OPTIONS" in os.environ, "AddressSanitizer holds on to freed memory")
    def test_memory_is_flat(self):
        rng = random.Random(1)

        def requests(count):
            prompts = [[7] * rng.randint(0, 9) + rng.choices(range(98), k=rng.randint(1, 9)) for _ in range(count)]
            return [f"{joined(prompt)}; max-new={rng.randint(1, 4)}" for prompt in prompts]  # 97 is no token

        def resident_kib():
            return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])

        options = ["--cache-blocks", 64, "--block-size", 4, "--graphs", "--draft", "ngram"]
        process = self.start(MODELS / "qwen2", *options)
        threading.Thread(target=process.stderr.readlines, daemon=True).start()
        self.ask(process, requests(1000))
        before = resident_kib()
        answers = self.ask(process, requests(9000 * EFFORT))
        self.assertLess(resident_kib() - before, 128)  # one leaked allocation a request would make 280
        self.assertGreater(sum(answer != "\n" for answer in answers), 8000 * EFFORT)


if __name__ == "__main__":
    unittest.main()
