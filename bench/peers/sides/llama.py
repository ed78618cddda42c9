"""llama.cpp's side of the whole-model rows, through the low-level bindings of llama-cpp-python. Its cache is f16."""

import ctypes
import importlib
import os
import sys
import time
import weakref
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import models
from ..installers import LLAMA_CPP_PYTHON
from ..interface import Array, Job, Places, Runner, Unavailable, Variants

READ_INTO_MEMORY = 0  # LLAMA_LOAD_MODE_NONE: unlike a mapped file, the heap is on huge pages


@cache
def load(places: Places) -> Any:
    os.environ["LLAMA_CPP_LIB_PATH"] = str(places.peers / "ggml/build/bin")
    sys.path.append(str(places.peers / "ggml/source"))
    library = importlib.import_module("llama_cpp")
    library.llama_backend_init()
    return library


def version(places: Places) -> str:
    load(places)
    return f"from llama-cpp-python {LLAMA_CPP_PYTHON}, running {models.name()}"


class Session:
    """A model whose cache holds the row's context, all but the new tokens."""

    def __init__(self, job: Job, flash: bool, batch: int) -> None:
        self.w, self.tokens = job.workload, models.prompt(job.workload, job.places)
        self.llama = llama = load(job.places)
        loading, options = llama.llama_model_default_params(), llama.llama_context_default_params()
        loading.load_mode = READ_INTO_MEMORY
        model = llama.llama_model_load_from_file(bytes(models.gguf(self.w, job.places)), loading)
        if not model:
            raise Unavailable(f"llama.cpp cannot load {models.name()}")
        weakref.finalize(self, llama.llama_model_free, model)
        options.n_ctx = options.n_batch = self.w.context + models.DECODED
        options.n_ubatch, options.flash_attn_type = batch, flash
        options.n_threads = options.n_threads_batch = job.threads
        self.context = llama.llama_init_from_model(model, options)
        if not self.context:
            raise Unavailable(f"llama.cpp cannot run {models.name()} with these settings")
        weakref.finalize(self, llama.llama_free, self.context)
        self.bits = 8 * llama.llama_model_size(model) / llama.llama_model_n_params(model)
        self.vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.cached = self.w.context - self.w.tokens
        if self.cached:
            self.fill(models.gguf(self.w, job.places).with_suffix(f".{self.cached}.{flash}.state"))

    def fill(self, saved: Path) -> None:
        """Running the context takes far longer than the row's timing, so later runs load the cache that it left."""
        ids, count = (ctypes.c_int32 * 1)(), ctypes.c_size_t()  # the file lists no tokens
        if saved.exists() and self.llama.llama_state_load_file(self.context, bytes(saved), ids, 0, ctypes.byref(count)):
            return
        self.step(self.tokens[: self.cached])
        unfinished = saved.with_suffix(f".{os.getpid()}")
        if self.llama.llama_state_save_file(self.context, bytes(unfinished), ids, 0):
            unfinished.replace(saved)
        unfinished.unlink(missing_ok=True)

    def step(self, tokens: list[int]) -> Array:
        ids = (ctypes.c_int32 * len(tokens))(*tokens)
        if status := self.llama.llama_decode(self.context, self.llama.llama_batch_get_one(ids, len(ids))):
            raise RuntimeError(f"llama_decode gave {status}")
        return np.ctypeslib.as_array(self.llama.llama_get_logits_ith(self.context, -1), [self.vocabulary])

    def first_step(self) -> Array:
        if not self.llama.llama_memory_seq_rm(self.llama.llama_get_memory(self.context), 0, self.cached, -1):
            raise RuntimeError("llama.cpp cannot rewind this model's cache")
        return self.step(self.tokens[self.cached :])

    def result(self) -> Mapping[str, Array]:
        return models.as_result(self.first_step())

    def run(self, count: int) -> float:
        steps, start = models.DECODED if self.cached else 1, time.perf_counter()
        for _ in range(count):
            token = self.first_step().argmax()
            for _ in range(steps - 1):
                token = self.step([token]).argmax()
        return (time.perf_counter() - start) / steps


def runner(job: Job, flash: bool, batch: int) -> Runner:
    session = job.keep((flash, batch), lambda: Session(job, flash, batch))
    session.llama.llama_set_n_threads(session.context, job.threads, job.threads)
    return Runner(session.run, session.result, session.bits, starts_program=True)


def variants(job: Job) -> Variants:
    settings = [(True, 512), (False, 512), *([(True, 128)] if job.workload.tokens > 128 else [])]
    return {
        f"{'flash' if flash else 'two products'}, batch {batch}": partial(runner, job, flash, batch)
        for flash, batch in settings
    }
