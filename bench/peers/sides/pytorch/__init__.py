"""PyTorch, eager and compiled. Its users call it from Python, so that is where its calls are repeated."""

import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from ...interface import Job, Places, Runner, Variants
from . import attention, products, routing, rows

BY_OPERATOR = {**rows.VARIANTS, **attention.VARIANTS, **products.VARIANTS, "moe_route": routing.variants}


def version(places: Places) -> str:
    return f"{torch.__version__}, {torch.backends.cpu.get_cpu_capability()} kernels"


def marked(name: str, build: Callable[[], Runner]) -> Runner:
    return replace(build(), compiles="compiled" in name)


def variants(job: Job) -> Variants:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(job.places.peers / "inductor")
    warnings.simplefilter("ignore")
    torch.compiler.reset()  # or a call would first try the guards of earlier rows
    torch.set_grad_enabled(False)
    torch.set_num_threads(job.threads)
    return {name: partial(marked, name, build) for name, build in BY_OPERATOR[job.workload.op](job).items()}
