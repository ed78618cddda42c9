"""Runs iop-generate on files of requests, and on the same requests one at a time."""

import os
import random
import re
from array import array
from dataclasses import dataclass

from programs import ProgramTest, run

BACKEND = os.environ.get("INFEROP_TEST_BACKEND", "cpu")
EFFORT = max(1, round(float(os.environ.get("IOP_TEST_EFFORT", "1"))))
VOCABULARY = 97


def joined(ids):
    return ",".join(map(str, ids))


@dataclass
class Request:
    prompt: list
    new_tokens: int
    media: object = None

    def line(self):
        return f"{joined(self.prompt)}; max-new={self.new_tokens}" + (f"; media={self.media}" if self.media else "")


def random_requests(seed, count):
    """Of mixed lengths. Many start alike, some are equal, and some repeat themselves as n-grams need."""
    rng = random.Random(seed)
    requests = []
    for _ in range(count):
        start = rng.choice(requests).prompt[: rng.randint(1, 90)] if requests and rng.random() < 0.6 else []
        alphabet = rng.sample(range(VOCABULARY), rng.choice([3, VOCABULARY]))
        rest = rng.choices(alphabet, k=rng.choice([0, 1, rng.randint(2, 20), rng.randint(20, 90)]))
        requests.append(Request((start + rest)[:120] or [5], rng.choice([1, 2, rng.randint(3, 30), 30])))
    return requests


@dataclass
class Served:
    lines: list
    logits: array
    summary: str = ""

    def count(self, words):
        """The number before these words in the summary."""
        return int(re.search(rf"(\d+) {words}", self.summary)[1])


class ServingTest(ProgramTest):
    def write_requests(self, requests):
        path = self.folder / "requests.txt"
        path.write_text("".join(request.line() + "\n" for request in requests))
        return path

    def generate(self, model, *options, runner=run):
        path = self.folder / "logits.f32"
        result = runner("iop-generate", model, "--logits", path, "--backend", BACKEND, "--threads", 1, *options)
        self.assert_exit(result, 0)
        return Served(result.stdout.splitlines(), array("f", path.read_bytes()), result.stderr)

    def serve(self, model, requests, *options, runner=run):
        return self.generate(model, "--requests", self.write_requests(requests), *options, runner=runner)

    def one_at_a_time(self, model, requests, *options):
        """Each in a process of its own, with every layer on every row."""
        all = Served([], array("f"))
        for request in requests:
            media = ["--media", request.media] if request.media else []
            prompt = ["--tokens", joined(request.prompt), "--max-new", request.new_tokens, *media]
            alone = self.generate(model, *prompt, "--plain-prefill", *options)
            all.lines += alone.lines
            all.logits += alone.logits[(len(request.prompt) - 1) * VOCABULARY :]
        return all

    def assert_close(self, found, expected, tolerance=1e-3):
        self.assertEqual(len(found), len(expected))
        self.assertFalse([(a, b) for a, b in zip(found, expected, strict=True) if not abs(a - b) <= tolerance][:3])

    def assert_same_results(self, found, expected):
        self.assertEqual(found.lines, expected.lines)
        self.assert_close(found.logits, expected.logits)

    def assert_same_bits(self, found, expected):
        self.assertEqual(found.lines, expected.lines)
        self.assertTrue(found.logits.tobytes() == expected.logits.tobytes())
