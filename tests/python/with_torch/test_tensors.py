"""The functions of inferop on PyTorch's tensors, and the threads that the two share."""

import pytest
import torch

import inferop

from .. import cases
from ..processes import python
from .tensors import to_arrays, to_tensors


@pytest.mark.parametrize("name", cases.NAMES)
def test_case(name):
    case = cases.load(name)
    case.check(to_arrays(cases.run(case, to_tensors(case.arguments))))


def test_parameters_are_read_and_written_only_without_gradients():
    x, weight = torch.ones(2, 4), torch.nn.Parameter(torch.full((4, 4), 0.5))
    assert inferop.linear(x, weight).eq(2).all()
    with pytest.raises(ValueError, match="out requires grad"):
        inferop.scale_add(weight, alpha=2, out=weight)
    with torch.no_grad():
        inferop.scale_add(weight, alpha=2, out=weight)
    assert weight.eq(1).all()


def test_outputs_belong_to_the_main_inputs_library():
    x = torch.ones(2, 32)
    assert inferop.linear(x, x.numpy(), out_dtype=torch.bfloat16).dtype == torch.bfloat16
    assert not isinstance(inferop.linear(x.numpy(), x), torch.Tensor)
    part = inferop.quantize(x, "fp8")
    assert inferop.pack(part).unpack()[0].weight.dtype == torch.float8_e4m3fn
    with torch.device("meta"):
        assert inferop.dequantize(part).equal(x)


def without_storage(start=0):
    tensor = torch.ones(2, 4)[start:]
    tensor.untyped_storage().resize_(0)
    return tensor


def fake():
    with torch._subclasses.FakeTensorMode():
        return torch.ones(2, 4)[1:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(2, 4, device="meta"), "has device meta, expected the CPU"),
        (lambda: torch.ones(2, 4, dtype=torch.float64), "has dtype torch.float64"),
        (lambda: torch.ones(2, 4).to(torch.float8_e5m2), "has dtype torch.float8_e5m2"),
        (lambda: torch.ones(2, 4).to_sparse(), "cannot be viewed"),
        (lambda: torch.ones(2, 4).to_mkldnn(), "cannot be viewed"),
        (lambda: torch.nested.nested_tensor([torch.ones(4), torch.ones(3)]), "cannot be viewed"),
        (lambda: torch.ones(2, 4)._neg_view(), "is negated"),
        (lambda: torch.ones(4, 2).T, "strides"),
        (lambda: torch.ones([1] * 7), "has rank 7"),
        (without_storage, ""),
        (lambda: without_storage(start=1), ""),
        (fake, ""),
    ],
)
def test_a_tensor_that_cannot_be_read_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=rf"^scale_add: a\b[^\n]*{message}[^\n]*$"):
        inferop.scale_add(make())


def test_an_expanded_output_is_refused():
    with pytest.raises(ValueError, match="^scale_add: out"):
        inferop.scale_add(torch.ones(2, 4), out=torch.ones(4).expand(2, 4))


@pytest.mark.parametrize("imports", ["inferop, torch", "torch, inferop"])
def test_one_runtime_and_one_thread_count(imports):
    source = f"""
        import os, signal, {imports}

        def threads_after(function):
            function(x, x)
            return len(os.listdir("/proc/self/task"))

        torch.set_num_threads(3)
        x = torch.ones(512, 512)
        assert threads_after(lambda x, y: (x + y).sum()) == threads_after(inferop.linear)
        (runtime,) = {{line.split()[-1] for line in open("/proc/self/maps") if "libgomp" in line}}
        assert runtime.startswith(os.path.dirname(torch.__file__)) and torch.ops.inferop.rope
        counts = [inferop.default_context().threads, inferop.Context(threads=5).threads]
        if (child := os.fork()) == 0:
            signal.alarm(300)
            os._exit(0 if (torch.ops.inferop.linear(x, x).numpy() == 512).all() else 1)
        torch.set_num_threads(1)
        print(*counts, inferop.default_context().threads, os.waitpid(child, 0)[1])
    """
    assert python(source) == "3 5 1 0"
