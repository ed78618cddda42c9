"""Wrong arguments raise an exception that names them, and change nothing."""

# Wrong calls are made on purpose.
# mypy: disable-error-code="arg-type, call-arg, list-item, misc, type-var"

import numpy as np
import pytest

import inferop
from inferop._tables import OPERATORS

from . import cases
from .cases import normal

X = normal(4, 8)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def wrong_values(argument):
    if not argument.is_array:
        return [object(), "no such thing", [0.5], 1j, 10**400, np.zeros((2, 2))]
    types = [np.zeros((2, 2), dtype) for dtype in (np.float64, ">f4", object, np.complex64, "S2", np.uint16)]
    return [*types, "text", [1.0], 3, np.float32, np.zeros((1,) * 7, np.float32)]


@pytest.mark.parametrize("name", cases.ONE_OF_EACH)
def test_every_argument_refuses_what_is_not_its_kind(name):
    case = cases.load(name)
    for argument in OPERATORS[case.op]:
        for value in wrong_values(argument):
            with pytest.raises((TypeError, ValueError), match=rf"^{case.op}: {argument.name} [^\n]*$"):
                getattr(inferop, case.op)(**case.arguments | {argument.name: value})


@pytest.mark.parametrize("name", cases.NAMES)
def test_only_what_is_written_must_be_writable(name):
    case = cases.load(name)
    arguments = {key: value for key, value in cases.run(case, case.arguments).items() if value is not None}
    for argument in OPERATORS[case.op]:
        if not argument.is_array or argument.name not in arguments:
            continue
        given = arguments[argument.name]
        call = arguments | {argument.name: read_only(given)}
        given_scale = argument.name.endswith("_scale") and given.ndim == 1
        if argument.is_output or (argument.is_changed and not given_scale):
            with pytest.raises(ValueError, match=f"^{case.op}: {argument.name} is read-only"):
                getattr(inferop, case.op)(**call)
        else:
            getattr(inferop, case.op)(**call)


@pytest.mark.parametrize("name", cases.ONE_OF_EACH)
def test_a_wrong_rank_is_named_and_nothing_is_written(name):
    case = cases.load(name)
    arrays = {key: value for key, value in case.arguments.items() if isinstance(value, np.ndarray)}
    before = {key: value.tobytes() for key, value in arrays.items()}
    for key, value in arrays.items():
        if (case.op, key) in (("rms_norm", "x"), ("scale_add", "a"), ("gated_activation", "gate")):
            continue  # they take any rank
        with pytest.raises(ValueError, match=rf"^{case.op}: .*\b{key}\b"):
            getattr(inferop, case.op)(**case.arguments | {key: value.reshape((1,) * (6 - value.ndim) + value.shape)})
    assert before == {key: value.tobytes() for key, value in arrays.items()}


MISALIGNED = np.frombuffer(bytes(33), np.float32, offset=1)
FIELD = np.zeros((4, 1), [("value", "f4", 8), ("flag", "u1")])["value"][:, 0]


@pytest.mark.parametrize(
    ("call", "exception", "message"),
    [
        (lambda: inferop.linear(X), TypeError, "weight is absent"),
        (lambda: inferop.linear(X, None), TypeError, "weight is absent"),
        (lambda: inferop.linear(X, X, X), TypeError, "3 arguments are given by position"),
        (lambda: inferop.linear(X, X, x=X), TypeError, "x is given twice"),
        (lambda: inferop.linear(X, X, weights=X), TypeError, "no argument named weights"),
        (lambda: inferop.linear(X, X, context="cpu"), TypeError, "context has type str"),
        (lambda: inferop.linear(X, X[:, :4]), ValueError, r"weight has shape \[4, 4\], expected \[\*, 8\]"),
        (lambda: inferop.linear(X.T, X.T), ValueError, r"x.strides\[1\] is 8"),
        (lambda: inferop.linear(X, X, scale_block=[1]), ValueError, "scale_block has length 1, expected 2"),
        (lambda: inferop.linear(X, X, format="int2"), ValueError, "format is 'int2', expected 'dense', 'int8'"),
        (lambda: inferop.linear(X, X, out_dtype=np.int8), ValueError, "out_dtype is 'i8'"),
        (lambda: inferop.linear(inferop.pack(X), X), TypeError, "x has type Weight, expected an array"),
        (lambda: inferop.linear(X.astype(np.int32), X), ValueError, "x has dtype i32, expected f32"),
        (lambda: inferop.scale_add(MISALIGNED), ValueError, "a.data"),
        (lambda: inferop.scale_add(FIELD), ValueError, r"a has strides \(33, 4\), expected whole elements"),
        (lambda: inferop.scale_add(X[:2], out=X[1:3]), ValueError, "out overlaps a"),
        (lambda: inferop.gather_rows(X, np.array([4])), ValueError, r"ids\[0\] is 4"),
        (lambda: inferop.moe_route(logits=X, top_k=2.0), TypeError, "top_k has type float"),
        (lambda: inferop.moe_route(logits=X, top_k=2, renormalize="no"), TypeError, "renormalize has type str"),
        (lambda: inferop.moe_route(top_k=2), ValueError, "logits and x are both absent"),
        (lambda: inferop.scale_add(np.broadcast_to(X[0], (1 << 40, 8))), MemoryError, "allocate"),
        (lambda: inferop.Context("abacus"), LookupError, "abacus"),
        (lambda: inferop.Context(3), TypeError, "backend has type int"),
        (lambda: inferop.Context(isa="z80"), ValueError, "z80"),
        (lambda: inferop.Context(threads=0), ValueError, "threads is 0"),
        (lambda: inferop.Context(threads=1 << 32), ValueError, "threads is 4294967296"),
        (lambda: inferop.set_default_context(None), TypeError, "context has type NoneType"),
        (lambda: inferop.rope_table(3, 8), TypeError, "config has type int"),
        (lambda: inferop.rope_table("{", 8), ValueError, "JSON"),
        (lambda: inferop.rope_table({}, "8"), TypeError, "head_size has type str"),
        (lambda: inferop.rope_table({"rope_scaling": {"type": "é" * 999}}, 8, max_positions=4), Exception, "^rope"),
    ],
)
def test_refusal(call, exception, message):
    with pytest.raises(exception, match=message):
        call()


def test_numpy_scalars_are_parameters():
    _, weights = inferop.moe_route(logits=X, top_k=np.int64(2), scale=np.float32(3), renormalize=np.True_)
    np.testing.assert_allclose(weights.sum(1), 3, rtol=1e-6)
