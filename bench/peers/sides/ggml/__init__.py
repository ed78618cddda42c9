"""ggml's side: each operator as a graph on its CPU backend."""

from dataclasses import replace

from ...installers import LLAMA_CPP_PYTHON
from ...interface import Job, Places, Variants
from . import attention, products, rows
from .library import load


def version(places: Places) -> str:
    return f"{load(places.peers).version().decode()}, from llama-cpp-python {LLAMA_CPP_PYTHON}"


def row_variants(job: Job) -> Variants:
    """ggml runs every node on all its threads, whose barriers can cost one token more than they save. The variants on
    one thread keep their names in a job of one, which skips the names that were slow on two."""
    if job.workload.tokens > 1:
        return rows.variants(job)
    alone = {f"{name}, one thread": build for name, build in rows.variants(replace(job, threads=1)).items()}
    return alone if job.threads == 1 else {**rows.variants(job), **alone}


def variants(job: Job) -> Variants:
    if job.workload.op in ("attention", "mla_attention"):
        return attention.variants(job)
    return products.variants(job) if job.workload.op in products.BUILDERS else row_variants(job)
