"""The conformance cases as Python calls, and calls of the operators that have no case."""

import json
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

import inferop

ROOT = Path(__file__).parents[2]
BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
DTYPES = {"F32": "f4", "F16": "f2", "BF16": BF16, "F8_E4M3": FP8, "I8": "i1", "U8": "u1", "I32": "i4", "I64": "i8"}
DTYPES["BOOL"] = "?"


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def read_safetensors(path):
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    metadata = header.pop("__metadata__", {})
    arrays = {}
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        arrays[name] = np.frombuffer(data[start + first : start + end], DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return metadata, {name: array.copy() for name, array in arrays.items()}


def assert_close(found, expected, tolerance):
    """The measure of docs/case-files.md."""
    assert found.shape == expected.shape
    if expected.dtype.kind == "i":
        np.testing.assert_array_equal(found, expected)
        return
    found, finite = found.astype(np.float64), np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    magnitudes = np.where(finite, np.abs(expected), 0)
    size = np.maximum(magnitudes.max(-1, keepdims=True), magnitudes.sum() / max(finite.sum(), 1))
    assert (np.abs(np.where(finite, found, 0) - np.where(finite, expected, 0)) <= tolerance * size).all()


@dataclass
class Case:
    op: str
    arguments: dict
    expected: dict
    tolerance: float

    def check(self, outputs):
        """`outputs` has arrays by name: results, and inputs after the call."""
        for name, expected in self.expected.items():
            assert_close(outputs[name], expected, self.tolerance)


def rotary_head_size(arguments):
    if "rope_cache" in arguments:
        shape = arguments["rope_cache"].shape
        return shape[1] * shape[3] if arguments.get("cache_layout") == "nz" else shape[2]
    if "qkv" in arguments and "k_cache" not in arguments:
        return arguments["qkv"].shape[1] // arguments["q_heads"]
    return arguments.get("k_cache", arguments.get("q")).shape[-1]


def read_case(path):
    metadata, arrays = read_safetensors(path)
    arguments = json.loads(metadata["params"]) | {k[3:]: v for k, v in arrays.items() if k.startswith("in.")}
    if "config" in arguments:
        options = {name: arguments.pop(name, None) for name in ("layer_type", "max_positions")}
        table = inferop.rope_table(arguments.pop("config"), rotary_head_size(arguments), **options)
        arguments["cos_sin_table"] = table.cos_sin_table
        if any(table.mrope_section):
            arguments |= {"mrope_section": table.mrope_section, "mrope_interleaved": table.mrope_interleaved}
    expected = {name[4:]: array for name, array in arrays.items() if name.startswith("out.")}
    if "q" in expected and metadata["op"] == "mla_preprocess":
        arguments["q_heads"] = expected["q"].shape[1]
    return Case(metadata["op"], arguments, expected, float(metadata["tolerance"]))


def cache_gather():
    cache, slots = normal(3, 4, 2, 8, dtype=FP8), np.array([9, -1, 0], np.int32)
    rows = 0.5 * cache.astype(np.float32).reshape(12, 2, 8)[slots] * (slots >= 0)[:, None, None]
    return Case("cache_gather", {"cache": cache, "slots": slots, "cache_scale": np.float32([0.5])}, {"out": rows}, 0)


def cache_copy():
    cache, source, destination = normal(3, 4, 8, dtype=BF16), np.array([1, 7]), np.array([7, 2])
    after = cache.astype(np.float32).reshape(12, 8)
    after[destination] = after[source]
    arguments = {"cache": cache, "src_slots": source, "dst_slots": destination}
    return Case("cache_copy", arguments, {"cache": after.reshape(3, 4, 8)}, 0)


def gather_rows():
    table, ids = np.array([[0x10, 0xF8], [0x98, 0x7A]], np.uint8), np.array([1, 1, 0])
    arguments = {"table": table, "ids": ids, "table_scale": np.float32([[1], [2]]), "format": "int4", "scale": 3}
    rows = 3 * np.float32([[-8, -7, 0, 7], [0, 2, 4, -2]])[ids]
    return Case("gather_rows", arguments | {"scale_block": (1, 4)}, {"out": rows}, 0)


def scale_add():
    a, b = normal(3, 2, 5, dtype=np.float16), normal(3, 2, 5, seed=1)
    arguments = {"a": a, "b": b, "alpha": 0, "beta": -2.0, "out_dtype": "f32"}
    return Case("scale_add", arguments, {"out": -2 * b}, 0)


FILES = {f"{path.parent.name}/{path.stem}": path for path in sorted(ROOT.glob("tests/conformance/cases/*/*"))}
MADE = {make.__name__: make for make in (cache_gather, cache_copy, gather_rows, scale_add)}
NAMES = [*FILES, *MADE]
ONE_OF_EACH = list({name.partition("/")[0]: name for name in NAMES}.values())


def load(name):
    return MADE[name]() if name in MADE else read_case(FILES[name])


def output_names(op):
    return [argument.name for argument in inferop._tables.OPERATORS[op] if argument.is_output]


def run(case, arguments, **options):
    """Gives the arguments after the call, and its results, by name."""
    if "lse" in case.expected:
        options["lse"] = True
    results = getattr(inferop, case.op)(**arguments, **options)
    if not isinstance(results, dict):
        results = dict(zip(output_names(case.op), results if isinstance(results, tuple) else [results], strict=False))
    return arguments | results
