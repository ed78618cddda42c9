"""torch.ops.inferop."""

import gc
import weakref

import pytest
import torch

import inferop
from inferop._torch import DTYPES

from .. import cases
from .tensors import to_arrays, to_tensors


def call_of(name):
    case = cases.load(name)
    arguments = to_tensors(case.arguments)
    if "out_dtype" in arguments:
        arguments["out_dtype"] = DTYPES[arguments["out_dtype"]]
    return case, getattr(getattr(torch.ops.inferop, case.op), "lse" if "lse" in case.expected else "default"), arguments


def check(case, arguments, results):
    results = results if isinstance(results, tuple) else [results]
    case.check(to_arrays(arguments | dict(zip(cases.output_names(case.op), results, strict=False))))


@pytest.mark.parametrize("name", cases.NAMES)
def test_case(name):
    case, op, arguments = call_of(name)
    check(case, arguments, op(**arguments))


@pytest.mark.parametrize("name", cases.NAMES)
def test_opcheck(name):
    _, op, arguments = call_of(name)
    tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
    tests = ["test_faketensor", "test_autograd_registration"]
    if all(tensor.dtype != torch.float8_e4m3fn for tensor in tensors):  # opcheck's own arithmetic lacks fp8
        tests += ["test_schema", "test_aot_dispatch_dynamic"]
        for tensor in filter(torch.is_floating_point, tensors):
            tensor.nan_to_num_(0, -1e4, -1e4)  # to opcheck, a NaN differs from itself
    assert set(torch.library.opcheck(op, (), arguments, test_utils=tests).values()) == {"SUCCESS"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", [*cases.ONE_OF_EACH, "rms_norm/residual"])
def test_compiled(name, mode):
    torch.compiler.reset()
    case, op, arguments = call_of(name)
    with mode():
        check(case, arguments, torch.compile(lambda given: op(**given), fullgraph=True)(arguments))


def test_a_compiled_step_with_packed_weights_views_and_any_number_of_tokens():
    projection = inferop.pack(inferop.quantize(torch.randn(4 * 8, 32), "int4")).as_tensor()
    table = torch.from_numpy(inferop.rope_table({}, 8, max_positions=16).cos_sin_table)

    def step(x, positions, starts, cache):
        qkv = torch.ops.inferop.linear(torch.ops.inferop.rms_norm(x, eps=1e-6), projection).view(-1, 4, 8)
        q, k, v = qkv.split([2, 1, 1], 1)
        torch.ops.inferop.rope(q, positions, table, k=k)
        torch.ops.inferop.kv_write(k, v, positions, cache[0], cache[1])
        paged = {"k_cache": cache[0], "v_cache": cache[1], "block_table": starts[:1, None], "kv_lens": starts[1:]}
        return torch.ops.inferop.attention(q, starts, causal=True, **paged) * 2

    compiled = torch.compile(step, fullgraph=True)
    for tokens in (5, 11):
        inputs = torch.randn(tokens, 32), torch.arange(tokens), torch.tensor([0, tokens])
        for tensor in inputs[:2]:
            torch._dynamo.mark_dynamic(tensor, 0)
        caches = torch.zeros(2, 1, 16, 1, 8), torch.zeros(2, 1, 16, 1, 8)
        with torch.compiler.set_stance("default" if tokens == 5 else "fail_on_recompile"):
            assert compiled(*inputs, caches[0]).equal(step(*inputs, caches[1]))
        assert caches[0].equal(caches[1]) and caches[0].any()


def test_a_stand_in_keeps_its_weight_and_no_longer():
    values = torch.randn(6, 8, dtype=torch.bfloat16)
    weight = inferop.pack(values)
    tensor, reference = weight.as_tensor(), weakref.ref(weight)
    del weight
    gc.collect()
    ids = torch.tensor([4, 1])
    assert torch.ops.inferop.gather_rows(tensor, ids).equal(values[ids])
    torch.library.opcheck(torch.ops.inferop.gather_rows, (tensor, ids), test_utils="test_faketensor")
    del tensor
    gc.collect()
    assert reference() is None


def test_errors_name_the_argument():
    with pytest.raises(ValueError, match="weight has shape"):
        torch.ops.inferop.linear(torch.ones(2, 4), torch.ones(2, 5))
    with pytest.raises(ValueError, match="weight has device meta"):
        torch.ops.inferop.linear(torch.ones(2, 4), torch.ones(2, 4, device="meta"))
