"""The layouts in which quantised checkpoints are published."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn.functional import pad
from transformers.integrations.mxfp4 import FP4_VALUES, convert_moe_packed_tensors

# Published blocks are 128 x 128. These cut a tiny model's matrices, and its heads, into whole and partial blocks.
FP8_ROWS, FP8_COLUMNS = 12, 16
MXFP4_COLUMNS = 32


@dataclass
class Layout:
    config: dict  # quantization_config
    convert: Callable  # a tensor's name and values, to the tensors that stand for it and the values that they hold


def to_fp8(name, weight):
    if "proj" not in name:
        return {name: weight}, weight
    rows, columns = weight.shape
    padded = pad(weight.float().abs(), (0, -columns % FP8_COLUMNS, 0, -rows % FP8_ROWS))
    scales = padded.unflatten(1, (-1, FP8_COLUMNS)).unflatten(0, (-1, FP8_ROWS)).amax((1, 3)) / 448
    spread = scales.repeat_interleave(FP8_ROWS, 0).repeat_interleave(FP8_COLUMNS, 1)[:rows, :columns]
    codes = (weight / spread).to(torch.float8_e4m3fn)
    return {name: codes, f"{name}_scale_inv": scales}, codes.float() * spread


def to_mxfp4(name, weight):
    if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
        return {name: weight}, weight
    groups = weight.float().mT.contiguous().unflatten(2, (-1, MXFP4_COLUMNS))
    exponents = (groups.abs().amax(3) / 6).log2().ceil()
    scaled = groups / exponents.exp2()[..., None]
    codes = (scaled[..., None] - torch.tensor(FP4_VALUES)).abs().argmin(4).byte()
    blocks, scales = codes[..., ::2] | codes[..., 1::2] << 4, (exponents + 127).byte()
    return {f"{name}_blocks": blocks, f"{name}_scales": scales}, convert_moe_packed_tensors(blocks, scales)


FP8 = Layout(
    {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [FP8_ROWS, FP8_COLUMNS],
    },
    to_fp8,
)
MXFP4 = Layout(
    {
        "quant_method": "mxfp4",
        "modules_to_not_convert": [
            "model.layers.*.self_attn",
            "model.layers.*.mlp.router",
            "model.embed_tokens",
            "lm_head",
        ],
    },
    to_mxfp4,
)
