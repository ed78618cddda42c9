"""The rows that run a whole model, and what both engines need of its checkpoint. Their `op` is "model"."""

import hashlib
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from . import installers
from .interface import Array, Places, Unavailable, Workload

PUBLISHED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, CONTEXT = 512, 4096
DECODED = 8  # tokens in a timed run
GGUF_TYPES = {"dense": "f16", "int8": "q8_0"}
FORMATS = {"": ("dense", 0), ".int8.a8.group32": ("int8", 32)}

# As for attention, `context` counts the new tokens. A decode row's time is for one token.
WORKLOADS = [
    Workload(f"model.{name}{suffix}", "model", goal, tokens, context=context, format=format, group_size=group_size)
    for name, goal, tokens, context in [
        (f"prefill.t{PROMPT}", 1.5, PROMPT, PROMPT),
        (f"decode.1x{CONTEXT}", 1.3, 1, CONTEXT + 1),
    ]
    for suffix, (format, group_size) in FORMATS.items()
]


def source() -> str:
    """A checkpoint's folder, or its name on the Hugging Face hub."""
    given = os.environ.get("INFEROP_MODEL") or PUBLISHED_MODEL
    return str(Path(given).resolve()) if Path(given).is_dir() else given


def name() -> str:
    return Path(source()).name


def folder(places: Places) -> Path:
    return places.peers / f"model-{hashlib.sha256(source().encode()).hexdigest()[:12]}"


def gguf(workload: Workload, places: Places) -> Path:
    return folder(places) / "gguf" / f"{GGUF_TYPES[workload.format]}.gguf"


def install_checkpoint(places: Places) -> None:
    def make(into: Path, log: Path) -> None:
        lengths = {str(workload.context) for workload in WORKLOADS}
        try:
            installers.run([sys.executable, "-m", "peers.prepare_model", source(), into, *lengths], log)
        except Unavailable as reason:
            if source() == PUBLISHED_MODEL:  # the other rows can do without a network
                raise
            raise LookupError(f"cannot use INFEROP_MODEL, {source()}: {reason}") from None

    local = Path(source())
    if local.is_dir() and not (local / "config.json").is_file():
        raise LookupError(f"INFEROP_MODEL is {local}, which has no config.json")
    changed = f" as of {max(file.stat().st_mtime for file in [local, *local.iterdir()]):.0f}" if local.is_dir() else ""
    installers.install_once(folder(places), f"{source()}{changed}, with the logits that transformers gives", make)


def install_gguf(places: Places) -> None:
    def make(into: Path, log: Path) -> None:
        into.mkdir()
        converter = places.peers / "ggml/source/vendor/llama.cpp/convert_hf_to_gguf.py"
        for kind in GGUF_TYPES.values():
            options = ["--fuse-qkv", "--outtype", kind, "--outfile", str(into / f"{kind}.gguf")]
            installers.run([sys.executable, converter, folder(places) / "checkpoint", *options], log)

    installers.ggml(places)
    install_checkpoint(places)
    what = f"{name()}, converted by llama-cpp-python {installers.LLAMA_CPP_PYTHON}"
    installers.install_once(folder(places) / "gguf", what, make)


def prompt(workload: Workload, places: Places) -> list[int]:
    return list(json.loads((folder(places) / "tokens.json").read_text())[: workload.context])


def as_result(logits: Array) -> Mapping[str, Array]:
    """Their mean changes no probability, and can be large enough to hide an error."""
    return {"logits": (logits - logits.mean())[None]}


def expected(workload: Workload, places: Places) -> Mapping[str, Array]:
    """The logits after the last token."""
    import numpy as np  # listing the rows must work without it

    return as_result(np.load(folder(places) / f"logits-{workload.context}.npy"))


def tolerance(workload: Workload) -> float:
    """Of the logits' distance from the expected ones, over those ones' length."""
    return 0.02 if workload.format == "dense" else 0.15
