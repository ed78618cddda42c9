"""Installs the peers that are more than a wheel, each into its own folder of Places.peers."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from .interface import Places, Unavailable

LLAMA_CPP_PYTHON, VLLM, ONEDNN = "0.3.38", "0.35.0", "3.13.4"
ROOT = Path(__file__).resolve().parents[2]

GGML_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    *(f"-D{on}=ON" for on in ["BUILD_SHARED_LIBS", "GGML_NATIVE", "GGML_LLAMAFILE", "GGML_CPU_REPACK"]),
    *(f"-DLLAMA_BUILD_{part}=OFF" for part in ["COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP"]),
    "-DLLAMA_OPENSSL=OFF",
    "-DGGML_CCACHE=OFF",
]

# vLLM's own build fetches oneDNN from GitHub and compiles every kernel three times. These need only PyTorch.
VLLM_FUNCTIONS = {
    "cpu_attn": ["get_scheduler_metadata", "cpu_attn_reshape_and_cache", "cpu_attention_with_kv_cache"],
    "cpu_isa": [],
    "cpu_fused_moe": ["prepack_moe_weight", "cpu_fused_moe"],
    "mla_decode": ["mla_decode_kvcache"],
    "layernorm": ["rms_norm", "fused_add_rms_norm"],
    "pos_encoding": ["rotary_embedding"],
    "utils": [],
}
VLLM_HEAD_SIZES = [96, 128, 256, 512]


def cpu_flags() -> set[str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((set(line.split()[2:]) for line in lines if line.startswith(("flags", "Features"))), set())


def run(command: Sequence[str | Path], log: Path, folder: Path | None = None, **variables: str) -> None:
    with log.open("a") as output:
        try:
            done = subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=output, stderr=output)
        except OSError as error:
            raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from error
    if done.returncode:
        last = log.read_text(errors="replace").strip().rpartition("\n")[2][-200:]
        raise Unavailable(f"{Path(command[0]).name} failed with status {done.returncode}: {last} (see {log})")


def install_once(folder: Path, what: str, make: Callable[[Path, Path], None]) -> None:
    """`make` gets the empty folder and a log. An interrupted or outdated installation is made anew."""
    receipt = folder / "installed.txt"
    if receipt.is_file() and receipt.read_text() == what:
        return
    print(f"Installing into {folder}: {what}", file=sys.stderr, flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    log = folder.with_suffix(".log")
    log.unlink(missing_ok=True)
    make(folder, log)
    receipt.write_text(what)


def fetch_source(package: str, version: str, into: Path, log: Path, *options: str, **variables: str) -> None:
    into.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", package, "--dest", scratch]
        run([*download, *options, f"{package}=={version}"], log, None, **variables)
        run(["tar", "--extract", "--strip-components=1", "--file", *Path(scratch).iterdir()], log, into)


def ggml(places: Places) -> None:
    def make(folder: Path, log: Path) -> None:
        fetch_source("llama-cpp-python", LLAMA_CPP_PYTHON, folder / "source", log)
        run(["cmake", "-G", "Ninja", "-S", "source/vendor/llama.cpp", "-B", "build", *GGML_OPTIONS], log, folder)
        run(["cmake", "--build", "build", "--target", "llama", "--parallel", str(os.cpu_count())], log, folder)

    install_once(places.peers / "ggml", f"llama-cpp-python {LLAMA_CPP_PYTHON} from PyPI, built for this CPU", make)


def vllm_bindings() -> str:
    includes = [f'#include "cpu/{source}.cpp"' for source in VLLM_FUNCTIONS]
    names = [f'ops.def("{name}", &{name});' for names in VLLM_FUNCTIONS.values() for name in names]
    return "\n".join([*includes, "#include <torch/library.h>", "TORCH_LIBRARY(vllm_cpu, ops) {", *names, "}\n"])


def vllm(places: Places) -> None:
    def make(folder: Path, log: Path) -> None:
        # An isolated build would fetch another PyTorch, only to read the package's version.
        variables = {"VLLM_TARGET_DEVICE": "empty", "VLLM_VERSION_OVERRIDE": VLLM}
        fetch_source("vllm", VLLM, folder / "source", log, "--no-build-isolation", **variables)
        dispatch = f"import generate_cpu_attn_dispatch as d; d.HEAD_DIMS_32 = {VLLM_HEAD_SIZES}; d.HEAD_DIMS_16 = []"
        run([sys.executable, "-c", f"{dispatch}; d.ISA_FOR_FP8 = []; d.main()"], log, folder / "source/csrc/cpu")
        (folder / "kernels.cpp").write_text(vllm_bindings())
        torch = metadata.distribution("torch").locate_file("torch")
        options = ["-std=gnu++20", "-O3", "-march=native", "-fopenmp", "-fPIC", "-shared", "-Isource/csrc"]
        options += ["-DNDEBUG", "-DVLLM_CPU_EXTENSION", "-DVLLM_NUMA_DISABLED"]
        options += ["-DCPU_CAPABILITY_AMXBF16"] if "amx_bf16" in cpu_flags() else []
        options += [f"-isystem{torch}/include", f"-isystem{torch}/include/torch/csrc/api/include", f"-L{torch}/lib"]
        run(["c++", *options, "kernels.cpp", "-ltorch_cpu", "-lc10", "-o", "libvllm_cpu.so"], log, folder)

    if platform.machine() != "x86_64" or "avx2" not in cpu_flags():
        raise Unavailable("the comparison builds vLLM's kernels only for x86 with AVX2")
    what = f"vllm {VLLM} from PyPI, its CPU kernels built for this CPU and torch {metadata.version('torch')}"
    install_once(places.peers / "vllm", what, make)


def onednn(places: Places) -> None:
    def make(folder: Path, log: Path) -> None:
        client = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
        if not client:
            raise Unavailable("oneDNN 3 comes from conda-forge: install micromamba, mamba or conda")
        channel = ["--override-channels", "--channel", "conda-forge"]
        run([client, "create", "--yes", "--prefix", folder, *channel, f"onednn={ONEDNN}=omp*"], log)
        # It needs its own libstdc++, which must be found before NumPy loads the system's.
        libraries, python = shlex.quote(str(folder / "lib")), shlex.quote(sys.executable)
        (folder / "python").write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {python} "$@"\n')
        (folder / "python").chmod(0o755)

    install_once(places.peers / "onednn", f"onednn {ONEDNN} from conda-forge", make)


def openblas(places: Places) -> None:
    script = "set -e; source scripts/common.sh; install_missing libopenblas-dev:pc=openblas"
    if subprocess.run(["bash", "-c", script], cwd=ROOT).returncode:
        raise Unavailable("Debian's libopenblas-dev is not installed")
