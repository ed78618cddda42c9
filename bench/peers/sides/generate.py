"""Our side of the whole-model rows: iop-generate as a server behind pipes, timed from outside.

It reuses the prefix that a request shares with an earlier one. That keeps the context of a decode row in its cache, and
is why each timed prompt of a prefill row starts with another token.
"""

import subprocess
import tempfile
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from .. import inputs, models
from ..installers import cpu_flags
from ..interface import Array, Job, Places, Runner, Variants


def version(places: Places) -> str:
    printed = subprocess.run([places.build / "bin/iop-generate", "--version"], check=True, stdout=subprocess.PIPE)
    return f"{printed.stdout.split()[-1].decode()}, running {models.name()}"


class Server:
    def __init__(self, job: Job, dtype: str, cache_dtype: str) -> None:
        w, places = job.workload, job.places
        self.w, self.vocabulary = w, models.expected(w, places)["logits"].size
        self.tokens, self.scratch = models.prompt(w, places), tempfile.TemporaryDirectory()
        options = {"requests": "-", "batch": 1, "threads": job.threads, "dtype": dtype, "cache-dtype": cache_dtype}
        options["cache-blocks"] = inputs.blocks_for(w.context + models.DECODED) + 1
        options["logits"] = Path(self.scratch.name, "logits")
        if w.format != "dense":
            options |= {"quantize": w.format, "group-size": w.group_size, "activations": "int8"}
        command = [str(places.build / "bin/iop-generate"), str(models.folder(places) / "checkpoint")]
        command += [f"--{name}={value}" for name, value in options.items()]
        command += [] if w.format == "dense" else ["--quantize-head"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, tokens: list[int], new: int) -> float:
        """Returns the seconds until the answer."""
        assert self.process.stdin and self.process.stdout
        line, start = f"{','.join(map(str, tokens))}; max-new={new}", time.perf_counter()
        print(line, file=self.process.stdin, flush=True)
        if not self.process.stdout.readline().strip():
            raise RuntimeError("iop-generate gave no answer; its log says why")
        return time.perf_counter() - start

    def result(self) -> Mapping[str, Array]:
        """The file of logits is still open, so a second row is asked for, which pushes the first out of its buffer."""
        self.ask(self.tokens, 2)
        (written,) = Path(self.scratch.name).iterdir()
        row = 0
        if self.w.tokens == 1:  # once more, by a step of one token on the cached context
            self.ask(self.tokens, 2)
            row = 2
        return models.as_result(np.fromfile(written, np.float32, self.vocabulary, offset=4 * self.vocabulary * row))

    def run(self, count: int) -> float:
        if self.w.tokens == 1:
            return sum(self.ask(self.tokens, models.DECODED) for _ in range(count)) / models.DECODED
        seconds = 0.0
        for _ in range(count):
            self.tokens[0] = (self.tokens[0] + 1) % self.vocabulary
            seconds += self.ask(self.tokens, 1)
        return seconds

    def close(self) -> None:
        self.process.communicate()
        self.scratch.cleanup()


def runner(job: Job, dtype: str, cache_dtype: str) -> Runner:
    server, w = Server(job, dtype, cache_dtype), job.workload
    bits = 16 if w.format == "dense" else 8 + 16 / w.group_size
    return Runner(server.run, server.result, bits, starts_program=True, close=server.close)


def variants(job: Job) -> Variants:
    """Without instructions for bf16, rounding the activations to it only costs time."""
    types = [("f32", "f16"), *([("bf16", "bf16")] if cpu_flags() & {"avx512_bf16", "bf16"} else [])]
    return {f"{dtype}, {cache} cache": partial(runner, job, dtype, cache) for dtype, cache in types}
