"""Every side. Importing this imports none of the libraries."""

from . import installers
from .interface import Side

SIDES = [
    Side("inferop", "peers.sides.ours", ours=True),
    Side("pytorch", "peers.sides.pytorch"),
    Side("ggml", "peers.sides.ggml", install=installers.ggml),
    Side("onnxruntime", "peers.sides.onnx_runtime", ("linear", "attention")),
    Side("onednn", "peers.sides.onednn", ("linear",), installers.onednn, python="onednn/python"),
    Side("openblas", "peers.sides.openblas", ("linear",), installers.openblas),
    Side(
        "vllm",
        "peers.sides.vllm",
        ("attention", "mla_attention", "moe_experts", "rope", "rms_norm", "norm_rope_cache"),
        installers.vllm,
    ),
]
