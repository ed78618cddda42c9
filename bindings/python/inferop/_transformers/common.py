"""What the replacements share."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .. import _operators


class Unsuitable(Exception):
    """Why a module is left as it is."""


class _NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, compute: Callable[[], torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
        return compute()

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> None:
        raise RuntimeError("inferop is for inference: its operators have no gradients")


def refuse_gradients(result: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
    """Makes backward() fail, where it would otherwise leave this step out without a word."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        return _NoGradient.apply(result.detach, *inputs)
    return result


def with_dense_rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def parameter_names(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def globals_used_by(module: Any) -> dict[str, Any]:
    forward = inspect.unwrap(type(module).forward)
    names = forward.__code__.co_names if inspect.isfunction(forward) else ()
    return {name: forward.__globals__[name] for name in names if name in forward.__globals__}


def probe(*shape: int) -> torch.Tensor:
    """Fixed random values, which leave the program's own random numbers alone."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(shape[-1]), dtype=torch.float32, device="cpu")


def agree(theirs: Callable[[], Any], ours: Callable[[], Any], tolerance: float = 1e-4) -> bool:
    """Models give one name to different functions, so a function is replaced only if it gives what ours does."""
    try:
        torch.testing.assert_close(ours(), theirs(), rtol=tolerance, atol=tolerance / 8)
    except Exception:  # a failure on the probe is a difference too
        return False
    return True


def find_activation(theirs: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], **clamp: Any) -> dict[str, Any]:
    """The arguments with which gated_activation gives theirs(gate, up)."""
    gate, up = probe(2, 4, 64) * torch.tensor([[1], [4], [32], [1024]])  # far enough to meet any clamp
    candidates: list[dict[str, Any]] = [{"activation": name} for name in ("silu", "gelu", "gelu_tanh")]
    for options in [*candidates, {"activation": "swiglu_clamped", **clamp}]:
        if agree(partial(theirs, gate, up), partial(_operators.gated_activation, gate, up, **options)):
            return options
    raise Unsuitable("its activation is not one of ours")
