"""Every side. Importing this imports none of the libraries."""

from . import installers, models
from .interface import Side

ON_CORES = {"OMP_PROC_BIND": "close", "OMP_PLACES": "cores"}  # for the engines, which the harness does not pin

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
    Side(
        "iop-generate", "peers.sides.generate", ("model",), models.install_checkpoint, environment=ON_CORES, ours=True
    ),
    Side("llama.cpp", "peers.sides.llama", ("model",), models.install_gguf, environment=ON_CORES),
]
