"""The CPU operators of vLLM and SGLang, with their names, order of arguments and cache shapes. Needs PyTorch."""

from . import sglang, vllm

__all__ = ["sglang", "vllm"]
