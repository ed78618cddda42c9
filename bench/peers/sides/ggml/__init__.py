"""ggml's side: each operator as a graph on its CPU backend."""

from dataclasses import replace

from ...installers import LLAMA_CPP_PYTHON
from ...interface import Job, Places, Variants
from . import attention, products, rows
from .library import load


def version(places: Places) -> str:
    return f"{load(places.peers).version().decode()}, from llama-cpp-python {LLAMA_CPP_PYTHON}"


def forms(job: Job) -> Variants:
    if job.workload.op in ("attention", "mla_attention"):
        return attention.variants(job)
    return (products if job.workload.op in products.BUILDERS else rows).variants(job)


def variants(job: Job) -> Variants:
    """ggml runs every node on all its threads, whose barriers can cost one token more than they save."""
    offered = dict(forms(job))
    if job.threads > 1 and job.workload.tokens == 1 and job.workload.op not in products.BUILDERS:
        offered |= {f"{name}, one thread": build for name, build in forms(replace(job, threads=1)).items()}
    return offered
