"""Measures iop-generate's batching, fast prefill and overhead, on random weights of SmolLM2-135M's sizes in bf16.

The sides of each ratio take turns, and each figure is the median of the rounds. Other options go to iop-generate.
"""

import argparse
import json
import math
import random
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

VOCABULARY, HIDDEN, INNER, HEADS, KV_HEADS, HEAD_SIZE = 49152, 576, 1536, 9, 3, 64
BATCH, DECODE_PROMPT, DECODED, PREFILL_PROMPTS, PREFILL_PROMPT = 16, 32, 64, 2, 512

Shapes = dict[str, list[int]]


def llama_config(layers: int) -> dict[str, Any]:
    return {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "intermediate_size": INNER,
        "num_hidden_layers": layers,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD_SIZE,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    }


def gemma_config(layers: int) -> dict[str, Any]:
    """Half the layers share a cache. As in Gemma 4 E2B, all but every fifth have a window of 512."""
    kinds = ["sliding_attention" if (layers - 1 - i) % 5 else "full_attention" for i in range(layers)]
    return llama_config(layers) | {
        "model_type": "gemma4_text",
        "num_kv_shared_layers": layers // 2,
        "layer_types": kinds,
        "sliding_window": 512,
        "global_head_dim": HEAD_SIZE,
        "hidden_size_per_layer_input": 0,
        "rope_parameters": {kind: {"rope_type": "default"} for kind in kinds},
    }


def tensor_shapes(config: dict[str, Any]) -> Shapes:
    projections = {"self_attn.q": [HEADS * HEAD_SIZE, HIDDEN], "self_attn.o": [HIDDEN, HEADS * HEAD_SIZE]}
    projections |= {f"self_attn.{name}": [KV_HEADS * HEAD_SIZE, HIDDEN] for name in "kv"}
    projections |= {"mlp.gate": [INNER, HIDDEN], "mlp.up": [INNER, HIDDEN], "mlp.down": [HIDDEN, INNER]}
    layer = {f"{name}_proj.weight": shape for name, shape in projections.items()}
    layer |= {f"{name}_layernorm.weight": [HIDDEN] for name in ["input", "post_attention"]}
    if config["model_type"] == "gemma4_text":
        layer |= {f"{name}_feedforward_layernorm.weight": [HIDDEN] for name in ["pre", "post"]}
        layer |= {f"self_attn.{name}_norm.weight": [HEAD_SIZE] for name in "qk"} | {"layer_scalar": [1]}
    shapes = {"model.embed_tokens.weight": [VOCABULARY, HIDDEN], "model.norm.weight": [HIDDEN]}
    for index in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{index}.{name}": shape for name, shape in layer.items()}
    return shapes


def as_bf16(values: Sequence[float]) -> bytes:
    return b"".join(struct.pack("<f", value)[2:] for value in values)


def write_model(folder: Path, config: dict[str, Any]) -> Path:
    """Vectors hold ones. Matrices repeat a run of random values whose length is a prime, so that rows differ."""
    rng = random.Random(1)
    noise, one = as_bf16([rng.gauss(0, HIDDEN**-0.5) for _ in range(100003)]), as_bf16([1])
    shapes, header, end = tensor_shapes(config), {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            size, pattern = 2 * math.prod(shape), noise if len(shape) > 1 else one
            file.write((pattern * (size // len(pattern) + 1))[:size])
    return folder


@dataclass
class Speed:
    tokens_per_second: float
    percent_outside: float


def serve(command: Sequence[object], phase: str, count: int, length: int, new_tokens: int) -> Speed:
    """No two prompts start alike, so that none is shared."""
    rng = random.Random(2)
    prompts = [[first, *rng.choices(range(VOCABULARY), k=length - 1)] for first in range(count)]
    arguments = [*map(str, command), "--max-new", str(new_tokens), "--requests", "-"]
    result = subprocess.run(arguments, input="\n".join(map(str, prompts)) + "\n", text=True, capture_output=True)
    found = re.search(rf"^{phase}: .* ([\d.]+) tokens/s;.* ([\d.]+)% outside", result.stderr, re.MULTILINE)
    if result.returncode or not found:
        sys.exit(result.stderr.strip() or f"{command[0]} ended with the status {result.returncode}")
    return Speed(float(found[1]), float(found[2]))


def measure_round(llama: Sequence[object], gemma: Sequence[object]) -> list[Speed]:
    return [
        serve(llama, "decode", 1, DECODE_PROMPT, DECODED),
        serve([*llama, "--batch", BATCH], "decode", BATCH, DECODE_PROMPT, DECODED),
        serve([*gemma, "--plain-prefill"], "prefill", PREFILL_PROMPTS, PREFILL_PROMPT, 1),
        serve(gemma, "prefill", PREFILL_PROMPTS, PREFILL_PROMPT, 1),
    ]


def print_table(rounds: list[list[Speed]]) -> None:
    names = ["decode, 1 request", f"decode, {BATCH} requests", "plain prefill", "fast prefill"]
    print(f"{'':20} {'tokens/s':>9} {'ratio':>6} {'outside the operators':>22}")
    for index, name in enumerate(names):
        speed = median(speeds[index].tokens_per_second for speeds in rounds)
        ratio = median(speeds[index].tokens_per_second / speeds[index // 2 * 2].tokens_per_second for speeds in rounds)
        outside = median(speeds[index].percent_outside for speeds in rounds)
        print(f"{name:20} {speed:9.1f} {ratio:6.2f} {outside:21.1f}%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("program", help="the path of iop-generate")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--layers", type=int, default=30, help="at least 10 (default: 30, as in SmolLM2-135M)")
    own, others = parser.parse_known_args()
    if own.rounds < 1 or own.layers < 10:
        parser.error("--rounds must be at least 1, and --layers at least 10")
    options = ["--dtype", "bf16", *others]
    try:
        with tempfile.TemporaryDirectory() as folder:
            llama = [own.program, write_model(Path(folder, "llama"), llama_config(own.layers)), *options]
            gemma = [own.program, write_model(Path(folder, "gemma"), gemma_config(own.layers)), *options]
            print_table([measure_round(llama, gemma) for _ in range(own.rounds)])
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
