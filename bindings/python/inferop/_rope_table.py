"""Rotary tables from a model's configuration."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _core


@dataclass(frozen=True, eq=False)
class RopeTable:
    """The first three fields go to the operators' arguments of the same names."""

    cos_sin_table: "np.ndarray[Any, np.dtype[np.float32]]"
    mrope_section: tuple[int, int, int]
    mrope_interleaved: bool
    amplitude: float
    """The factor that the cosines and sines already hold."""
    attention_scale_factor: float
    """For DeepSeek, what multiplies 1 / sqrt(head size); otherwise 1."""


def rope_table(
    config: Mapping[str, Any] | str, head_size: int, *, layer_type: str | None = None, max_positions: int | None = None
) -> RopeTable:
    """Builds the table for a model's config.json, given as its text or as a dict."""
    if not isinstance(config, Mapping | str):
        raise TypeError(f"rope_table: config has type {type(config).__name__}, expected a dict or JSON text")
    text = config if isinstance(config, str) else json.dumps(dict(config), default=str)
    values, shape, *settings = _core.rope_table(text, layer_type, head_size, max_positions)
    return RopeTable(np.frombuffer(values, np.float32).reshape(shape), *settings)
