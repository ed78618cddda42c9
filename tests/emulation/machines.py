"""Runs the built `inferop` on emulated CPUs. Every case must pass, and the kernels meant for that CPU must have run."""

import argparse
import errno
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import bochs
from bochs import Outcome

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests" / "conformance" / "cases"
Runner = Callable[[Sequence[str]], Outcome]

EVERYTHING = ["*/*"]
WITH_WEIGHTS = ["linear/*", "moe_experts/*", "mla_preprocess/*"]
WITH_INTEGERS = ["*/int8-activations", "mla_preprocess/per-t*"]
# Small cases that between them reach the kernels below.
SAMPLE = ["linear/bf16-to-f32", "linear/int8-activations", "linear/mxfp4", "linear/int8", "attention/window-1"]
SAMPLE += ["attention/decode-block1", "attention/draft-tree", "mla_attention/shard", "rope/standard-bf16-head80"]
SAMPLE += ["rms_norm/plus-one", "gated_activation/silu", "moe_route/gpt-oss", "kv_write/int8-row-scales"]

VECTOR_KERNELS = "rope rms_norm activate quantize top_k exponentiate multiply_panels multiply_rows multiply_transposed"


def kernels(suffix: str, names: str = VECTOR_KERNELS) -> set[str]:
    return {f"iop_uk_{name}_{suffix}" for name in names.split()}


def qemu(emulator: Sequence[str], program: Path, arguments: Sequence[str]) -> Outcome:
    """qemu logs the name of each function as it first translates a part of it."""
    with tempfile.NamedTemporaryFile("r") as log:
        command = [*emulator, "-d", "in_asm", "-D", log.name, str(program), *arguments]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=3000)
        return Outcome(result.returncode, result.stdout, set(re.findall(r"^IN: (iop_uk_\w+)", log.read(), re.M)))


@dataclass
class Check:
    """`inferop check`, which must choose `isa` by itself unless the options name it."""

    cpu: str
    run: Runner
    isa: str
    cases: list[str]
    must_run: set[str]
    options: Sequence[str] = ()

    def __str__(self) -> str:
        return " ".join([f"{self.cpu}: {len(self.paths())} cases on {self.isa}", *self.options])

    def paths(self) -> list[str]:
        found = [sorted(CASES.glob(f"{pattern}.safetensors")) for pattern in self.cases]
        if not all(found):
            raise FileNotFoundError(f"one of {self.cases} matches no case")
        return [str(path) for paths in found for path in paths]

    def fault(self) -> str | None:
        outcome = self.run(["check", *self.options, *self.paths()])
        summary = f"{len(self.paths())} passed, 0 failed, 0 unsupported, 0 unreadable on cpu with {self.isa}\n"
        if outcome.status != 0 or summary not in outcome.output:
            return f"exit status {outcome.status}\n" + re.sub(r"^pass .*\n", "", outcome.output, flags=re.M)
        if missing := self.must_run - outcome.kernels:
            return f"these did not run: {' '.join(sorted(missing))}\nthese did: {' '.join(sorted(outcome.kernels))}"
        return None


@dataclass
class Refusal:
    """`inferop info` must fall back to `isa`, and give the reason why the next one is missing."""

    cpu: str
    run: Runner
    isa: str
    reason: str

    def __str__(self) -> str:
        return f"{self.cpu}: {self.reason}"

    def fault(self) -> str | None:
        outcome = self.run(["info"])
        fell_back = outcome.status == 0 and re.search(rf"^isa: +{self.isa}$", outcome.output, re.M)
        return None if fell_back and self.reason in outcome.output else outcome.output


@dataclass
class TileTest:
    """One of test_tiles's tests, under Bochs."""

    build: Path
    name: str

    def __str__(self) -> str:
        return f"sapphirerapids: {self.name}"

    def fault(self) -> str | None:
        tests = self.build / "tests"
        outcome = bochs.run(tests / "firmware.bin", "sapphirerapids", [str(tests / "test_tiles"), f"{self.name}/*"])
        return None if outcome.status == 0 and "[  PASSED  ] 1 test(s)" in outcome.output else outcome.output


Job = Check | Refusal | TileTest


def bochs_jobs(build: Path, sample: bool) -> list[Job]:
    def on(cpu: str, tile_error: int = 0) -> Runner:
        firmware, program = build / "tests" / "firmware.bin", str(build / "bin" / "inferop")
        return lambda arguments: bochs.run(firmware, cpu, [program, *arguments], tile_error)

    spr, cases = "sapphirerapids", SAMPLE if sample else EVERYTHING
    tiles = kernels("amx", "multiply_pairs multiply_quads")
    words = kernels("avx512_bf16", "multiply_pairs") | kernels("avx512_vnni", "multiply_quads")
    integers = ["linear/int8-activations"] if sample else WITH_INTEGERS
    bf16_and_integers = ["linear/int8", *integers] if sample else EVERYTHING
    jobs: list[Job] = [
        Check(spr, on(spr), "amx", cases, tiles | kernels("amx", "weigh_pairs")),
        Check("skylake", on("skylake"), "avx512", cases, kernels("avx512")),
        Check(f"{spr} without permission for AMX", on(spr, errno.ENOSPC), "avx512", bf16_and_integers, words),
        Check(spr, on(spr), "avx_vnni", integers, kernels("avxvnni", "multiply_quads"), ["--isa", "avx_vnni"]),
        TileTest(build, "another_library_may_own_the_tiles"),
    ]
    if not sample:
        packed = ["--packed", "--batch-invariant"]
        jobs += [
            Check(spr, on(spr), "amx", WITH_WEIGHTS, tiles, packed),
            Check("skylake", on("skylake"), "avx512", WITH_WEIGHTS, kernels("avx512", "multiply_panels"), packed),
            Check("icelake", on("icelake"), "avx512", WITH_INTEGERS, kernels("avx512_vnni", "multiply_quads")),
            TileTest(build, "tiles_run_when_they_may_and_pay"),
            TileTest(build, "a_pool_may_use_the_tiles_between_tasks"),
            Refusal("skylake", on("skylake"), "avx512", "isa amx needs an x86-64 CPU with AMX"),
            Refusal(spr, on(spr, errno.ENOSPC), "avx512", "isa amx needs Linux's permission"),
        ]
    return jobs


def older_x86_jobs(build: Path, sample: bool) -> list[Job]:
    def on(cpu: str) -> Runner:
        return partial(qemu, ["qemu-x86_64", "-cpu", f"{cpu},check=off"], build / "bin" / "inferop")

    cases = SAMPLE if sample else EVERYTHING
    return [
        Check("Nehalem", on("Nehalem"), "generic", cases, kernels("generic")),
        Check("Haswell", on("Haswell"), "avx2", cases, kernels("avx2")),
        Refusal("Nehalem", on("Nehalem"), "generic", "isa avx2 needs an x86-64 CPU with AVX2"),
        Refusal("Haswell", on("Haswell"), "avx2", "isa avx512 needs an x86-64 CPU with AVX-512"),
    ]


def aarch64_jobs(build: Path, sample: bool) -> list[Job]:
    def on(cpu: str) -> Runner:
        libraries = f"LD_LIBRARY_PATH={ROOT}/build/aarch64-packages/usr/lib/aarch64-linux-gnu"
        emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", libraries, "-cpu", cpu]
        return partial(qemu, emulator, build / "bin" / "inferop")

    newest = "max,sve=off,sme=off"
    matrices = kernels("neon_bf16", "multiply_pairs") | kernels("neon_i8mm", "multiply_quads")
    dots = kernels("neon_dotprod", "multiply_quads")
    return [
        Check("cortex-a72", on("cortex-a72"), "neon", EVERYTHING, kernels("neon")),
        Check("neoverse-n1", on("neoverse-n1"), "neon", WITH_INTEGERS if sample else EVERYTHING, dots),
        Check("max", on(newest), "neon", EVERYTHING, matrices),
        Check("max", on(newest), "neon", WITH_WEIGHTS, matrices, ["--packed", "--batch-invariant"]),
    ]


def passes(job: Job) -> bool:
    start, fault = time.monotonic(), job.fault()
    print(f"{'FAIL' if fault else 'pass'} {job} ({time.monotonic() - start:.0f} s)", flush=True)
    if fault:
        print(fault, flush=True)
    return not fault


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("x86_build", type=Path, help="with a static library, whose kernels the program then names")
    parser.add_argument("aarch64_build", type=Path)
    parser.add_argument("--sample", action="store_true", help="fewer cases, for CI")
    parser.add_argument("--only", default="", metavar="REGEX", help="the checks whose descriptions match")
    options = parser.parse_args()
    jobs = bochs_jobs(options.x86_build, options.sample) + older_x86_jobs(options.x86_build, options.sample)
    jobs += aarch64_jobs(options.aarch64_build, options.sample)
    jobs = [job for job in jobs if re.search(options.only, str(job))]
    if not jobs:
        parser.error(f"no check matches {options.only}")
    for name in ("IOP_ISA", "IOP_BACKEND"):
        os.environ.pop(name, None)
    os.environ["IOP_THREADS"] = "1"
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(passes, jobs))) else 1


if __name__ == "__main__":
    sys.exit(main())
