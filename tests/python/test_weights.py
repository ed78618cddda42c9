"""Handles, quantising, and rotary tables."""

# Wrong calls are made on purpose.
# mypy: disable-error-code="arg-type, call-arg, list-item, misc, type-var"

import copy
import gc
import json
import pickle
import weakref

import numpy as np
import pytest

import inferop

from .cases import BF16, FP8, assert_close, normal

VALUES, X = normal(24, 64), normal(3, 64)
ERRORS = {"int8": 0.005, "fp8": 0.04, "int4": 0.13, "mxfp4": 0.25}  # a step at most, as a share of a row's largest


@pytest.mark.parametrize(
    ("format", "dtype"), [("int8", np.int8), ("fp8", FP8), ("int4", np.uint8), ("mxfp4", np.uint8)]
)
def test_quantised_weights_multiply_as_their_values(format, dtype):
    part = inferop.quantize(VALUES, format)
    values = inferop.dequantize(part)
    assert part.weight.dtype == dtype
    assert_close(values, VALUES, ERRORS[format])
    np.testing.assert_array_equal(inferop.dequantize(part, transposed=True), values.T)
    stored = inferop.linear(X, part.weight, weight_scale=part.scale, format=format, scale_block=part.scale_block)
    assert_close(stored, X @ values.T, 5e-5)
    assert_close(inferop.linear(X, inferop.pack(part)), X @ values.T, 5e-5)


def test_quantize_options():
    part = inferop.quantize(np.abs(normal(2, 6, 64)), "int4", (4, 48), zero_points=True, scale_dtype=BF16)
    assert (part.scale.shape, part.scale.dtype) == ((2, 2, 2), BF16)
    np.testing.assert_array_equal(part.zero, np.zeros((2, 2, 2)))
    assert inferop.dequantize(part, out_dtype="f16").dtype == np.float16


def test_parts_are_joined_and_stacked_and_come_back():
    parts = [inferop.quantize(normal(8, 64, seed=seed), "int4", zero_points=True) for seed in range(4)]
    weight = inferop.pack(parts, stack=2)
    assert (weight.shape, weight.format) == ((2, 16, 64), "int4")
    assert weight.nbytes >= sum(part.weight.nbytes for part in parts)
    values = np.concatenate([inferop.dequantize(part) for part in parts]).reshape(weight.shape)
    x = normal(3, 2, 64)
    assert_close(inferop.linear(x, weight), np.einsum("mhk,hnk->mhn", x, values), 5e-5)
    for again in (weight, copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))):
        assert again.shape == weight.shape
        for given, found in zip(parts, again.unpack(), strict=True):
            for field in ("weight", "scale", "zero", "scale_block"):
                np.testing.assert_array_equal(getattr(found, field), getattr(given, field))


def test_a_slice_keeps_its_scales():
    whole = inferop.quantize(VALUES, "fp8", (16, 32))
    part = inferop.WeightPart(whole.weight[10:], whole.scale, format="fp8", scale_block=(16, 32), scale_origin=(10, 0))
    assert_close(inferop.linear(X, inferop.pack(part)), X @ inferop.dequantize(whole)[10:].T, 5e-5)


@pytest.mark.parametrize("borrow", [False, True])
def test_a_weight_keeps_what_it_needs_alive(borrow):
    values, context = VALUES.copy(), inferop.Context(threads=1)
    weight, reference = inferop.pack(values, borrow=borrow, context=context), weakref.ref(values)
    values *= 2
    del values, context
    gc.collect()
    assert (reference() is not None) == borrow
    assert_close(inferop.linear(X, weight, context=weight.context), X @ VALUES.T * (1 + borrow), 5e-5)
    del weight
    assert reference() is None


def test_a_weight_in_another_backends_layout_is_refused():
    with pytest.raises(NotImplementedError, match="weight was packed for backend cpu"):
        inferop.linear(X, inferop.pack(normal(64, 64)), context=inferop.Context("reference"))


def words(codes, order=range(8)):
    """Eight codes of each row to an i32."""
    groups = codes.reshape(len(codes), -1, 8)[..., list(order)].astype(np.uint32)
    return (groups << 4 * np.arange(8, dtype=np.uint32)).sum(-1, dtype=np.uint32).view(np.int32)


@pytest.mark.parametrize("layout", ["gptq", "gptq_v2", "awq", "compressed_tensors"])
def test_published_layouts(layout):
    random = np.random.default_rng(1)
    codes, zeros, scales = random.integers(16, size=(16, 64)), random.integers(1, 16, (16, 2)), normal(16, 2)
    awq = 0, 2, 4, 6, 1, 3, 5, 7
    stored = {
        "gptq": (words(codes).T, scales.T, words(zeros.T - 1)),
        "gptq_v2": (words(codes).T, scales.T, words(zeros.T)),
        "awq": (words(codes.T, awq), scales.T, words(zeros.T, awq)),
        "compressed_tensors": (words(codes), scales, words(zeros.T).T),
    }[layout]
    stored = [np.ascontiguousarray(array) for array in stored]
    groups = np.arange(64) // 32
    part, order = inferop.import_int4(layout, *stored, group_size=32)
    assert order is None
    assert_close(inferop.dequantize(part), (codes - zeros[:, groups]) * scales[:, groups], 1e-6)
    groups = random.permutation(groups)
    part, order = inferop.import_int4(layout, *stored, group_size=32, column_groups=groups)
    assert_close(inferop.dequantize(part), ((codes - zeros[:, groups]) * scales[:, groups])[:, order], 1e-6)


@pytest.mark.parametrize(
    ("call", "exception", "message"),
    [
        (lambda: inferop.pack([]), ValueError, "parts is empty"),
        (lambda: inferop.pack([VALUES, 3]), TypeError, r"parts\[1\].weight has type int"),
        (lambda: inferop.pack([VALUES, None]), ValueError, r"parts\[1\].weight has no data"),
        (lambda: inferop.pack([VALUES, X[:, :8]]), ValueError, r"parts\[1\].weight has shape"),
        (lambda: inferop.pack([VALUES, inferop.quantize(X, "int8")]), ValueError, r"parts\[1\] has format int8"),
        (lambda: inferop.pack([VALUES] * 3, stack=2), ValueError, "stack is 2"),
        (lambda: inferop.quantize(VALUES, "int3"), ValueError, "format is 'int3'"),
        (lambda: inferop.quantize(VALUES, "dense"), ValueError, "format is 'dense'"),
        (lambda: inferop.quantize(VALUES, "int8", zero_points=True), ValueError, "zero_points is on"),
        (lambda: inferop.quantize(VALUES, "int8", scale_dtype="i8"), TypeError, "scale_dtype is 'i8'"),
        (lambda: inferop.quantize(VALUES * np.inf, "int8"), ValueError, r"values\[0, 0\] is -?inf"),
        (lambda: inferop.quantize(None, "int8"), TypeError, "values has type NoneType"),
        (lambda: inferop.dequantize(VALUES), TypeError, "part has type ndarray"),
        (lambda: inferop.dequantize(inferop.WeightPart(X[0])), ValueError, r"part.weight has shape \[64\]"),
        (lambda: inferop.import_int4("ggml", X, X, group_size=32), ValueError, "layout is 'ggml'"),
        (lambda: inferop.import_int4("awq", X, X, group_size=32), ValueError, "codes has dtype f32"),
        (lambda: inferop.Weight(), TypeError, "inferop.pack"),
    ],
)
def test_refusal(call, exception, message):
    with pytest.raises(exception, match=message):
        call()


def test_rope_table():
    config = {"max_position_embeddings": 16, "rope_scaling": {"type": "yarn", "factor": 64}, "rope_theta": 100}
    table = inferop.rope_table(config, 8)
    assert table.cos_sin_table.shape == (16, 8)
    np.testing.assert_allclose(table.cos_sin_table[0], [1.41589] * 4 + [0] * 4, atol=1e-5)
    assert (table.amplitude, table.attention_scale_factor) == (pytest.approx(1.41589, abs=1e-5), 1)
    shorter = inferop.rope_table(json.dumps(config), 8, max_positions=3)
    np.testing.assert_array_equal(shorter.cos_sin_table, table.cos_sin_table[:3])
