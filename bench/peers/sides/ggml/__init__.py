"""ggml's side: each operator as a graph on its CPU backend."""

from ...installers import LLAMA_CPP_PYTHON
from ...interface import Job, Places, Variants
from . import attention, products, rows
from .library import load


def version(places: Places) -> str:
    return f"{load(places.peers).version().decode()}, from llama-cpp-python {LLAMA_CPP_PYTHON}"


def variants(job: Job) -> Variants:
    if job.workload.op in ("attention", "mla_attention"):
        return attention.variants(job)
    return (products if job.workload.op in products.BUILDERS else rows).variants(job)
