"""Every operator on NumPy arrays."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import inferop

from . import cases
from .cases import BF16, normal


@pytest.mark.parametrize("name", cases.NAMES)
def test_case(name):
    case = cases.load(name)
    case.check(cases.run(case, case.arguments))


def test_every_operator_has_a_case():
    assert {cases.load(name).op for name in cases.ONE_OF_EACH} == set(inferop._tables.OPERATORS)


def test_a_wrong_result_fails_a_case():
    case = cases.load("linear/f16")
    with pytest.raises(AssertionError):
        case.check({"out": case.expected["out"] * 1.01})


def test_views_are_changed_in_place():
    qkv = normal(3, 4, 8, dtype=BF16)
    q, k, v = qkv[:, :2].copy(), qkv[:, 2:3].copy(), qkv[:, 3:].copy()
    table, positions = inferop.rope_table({}, 8, max_positions=9).cos_sin_table, np.array([8, 1, 3])
    inferop.rope(q, positions, table, k=k)
    assert not np.array_equal(q, qkv[:, :2])
    assert inferop.rope(qkv[::-1, :2], positions[::-1].copy(), table, k=qkv[::-1, 2:3]) is None
    np.testing.assert_array_equal(qkv, np.concatenate((q, k, v), 1))


def test_no_input_is_copied():
    x, weight, out = normal(1, 512), normal(512, 512), np.empty((1, 512), np.float32)
    weight.flags.writeable = False
    tracemalloc.start()
    assert inferop.linear(x, weight, out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes
    np.testing.assert_allclose(out, x @ weight.T, atol=1e-3)


@pytest.mark.parametrize("given", ["bf16", BF16, np.dtype(BF16)])
def test_out_dtype_is_a_name_or_a_dtype(given):
    assert inferop.scale_add(normal(2, 3), out_dtype=given).dtype == BF16


def test_an_optional_output_is_returned_only_if_given_or_asked_for():
    outs, lses, lse = normal(2, 3, 1, 4), np.zeros((2, 3, 1), np.float32), np.empty((3, 1), np.float32)
    assert inferop.merge_attention(outs, lses).shape == inferop.merge_attention(outs, lses, lse=False).shape
    assert inferop.merge_attention(outs, lses, lse=lse)[1] is lse
    np.testing.assert_allclose([lse, inferop.merge_attention(outs, lses, lse=True)[1]], np.log(2), rtol=1e-6)


def test_zero_tokens_and_a_scalar():
    assert inferop.rms_norm(normal(0, 8), eps=1e-6).shape == (0, 8)
    assert inferop.last_kernel() == ""
    assert inferop.scale_add(np.array(3, np.float32), alpha=2).tolist() == [6]
    assert "scale_add" in inferop.last_kernel()


class Foreign:
    """An array of a library that inferop does not know."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self):
        return self.array.__dlpack__()


def test_dlpack():
    x, out = normal(2, 8), np.zeros((2, 8), np.float32)
    np.testing.assert_array_equal(inferop.scale_add(OldForeign(x), alpha=2), 2 * x)
    inferop.scale_add(Foreign(x), alpha=3, out=Foreign(out))
    np.testing.assert_array_equal(out, 3 * x)
    with pytest.raises(ValueError, match="out may be read-only"):
        inferop.scale_add(x, out=OldForeign(out))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        inferop.scale_add(x, out=Foreign(out))


def test_calls_leak_nothing():
    case, x, context = (
        cases.load(next(name for name in cases.NAMES if "preprocess" in name)),
        normal(4, 32),
        inferop.Context(),
    )

    def use():
        cases.run(case, case.arguments, context=context)
        inferop.moe_route(logits=Foreign(x), top_k=2, context=context)
        inferop.rope_table({}, 8, max_positions=2)
        part = inferop.quantize(x, "int4", context=context)
        inferop.pack([part, part], context=context).unpack()
        inferop.pack(Foreign(x), borrow=True, context=context)
        inferop.dequantize(part)
        for wrong in ({"eps": 0}, {"eps": "1"}, {"weight": x}, {"weight": [1]}, {"out": x.astype(float)}, {"y": 1}):
            with pytest.raises((TypeError, ValueError)):
                inferop.rms_norm(Foreign(x), context=context, **wrong)

    def counts():
        for _ in range(200):
            use()
        gc.collect()
        sys._clear_type_cache()  # it keeps the names of attributes
        return np.array([sys.getrefcount(x), sys.getrefcount(context), sys.getallocatedblocks()])

    before = counts()
    assert (abs(counts() - before) <= [0, 0, 100]).all()
