"""The process that one side runs in, so that no two libraries share an OpenMP runtime or a heap."""

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Hashable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from . import reference
from .interface import Job, Places, Runner, Unavailable, Variants, Workload

SAMPLE_SECONDS = 0.0005
ROUND_SECONDS = 0.015
SLOW_CALL_SECONDS = 0.15  # a call that takes longer is screened by its first run
MOST_DISCARDED_SECONDS = 0.4  # in a round
GROWTH_BYTES = 1 << 20
SPARE_BYTES = 3 << 29  # that a side may hold on to between rows, since fresh pages are slow to get
PR_SET_PDEATHSIG = 1
libc = ctypes.CDLL(None)


def one_thread_of_each_core() -> list[int]:
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        try:
            with open(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") as siblings:
                cores.setdefault(siblings.read(), cpu)
        except OSError:
            cores[str(cpu)] = cpu
    return list(cores.values())


def set_affinities(main: set[int], others: set[int]) -> None:
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(thread, main if thread == os.getpid() else others)


@contextlib.contextmanager
def pinned(threads: int) -> Iterator[None]:
    """Threads that wake together can land on one core, and spin there for longer than a round lasts."""
    allowed, cores = os.sched_getaffinity(0), one_thread_of_each_core()
    if 1 < threads <= len(cores):
        set_affinities({cores[0]}, set(cores[1:threads]))
    try:
        yield
    finally:
        set_affinities(allowed, allowed)


def resident_bytes() -> int:
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def seconds_for(runner: Runner, calls: int) -> float:
    start = time.perf_counter()
    own = runner.run(calls)
    return (time.perf_counter() - start if own is None else own) / calls


def time_round(runner: Runner, roughly: float) -> float:
    """The median of a few samples. Before them, a short call wakes its threads and refills the caches."""
    if roughly < ROUND_SECONDS:
        roughly = seconds_for(runner, max(1, int(SAMPLE_SECONDS / roughly)))
    calls, samples, discarded = int(SAMPLE_SECONDS / roughly) + 1, list[float](), 0.0
    while sum(samples) * calls < ROUND_SECONDS:
        before, seconds = resident_bytes(), seconds_for(runner, calls)
        # A heap can take dozens of calls to stop growing, and its page faults are not the steady cost of a call.
        if resident_bytes() - before > GROWTH_BYTES and discarded < MOST_DISCARDED_SECONDS:
            discarded += seconds * calls
        else:
            samples.append(seconds)
    return statistics.median(samples)


class Worker:
    """Its methods are what the parent can ask for."""

    job: Job

    def __init__(self, module: str, places: Places) -> None:
        self.side, self.places = importlib.import_module(module), places
        self.builders: Variants = {}
        self.runners: dict[str, Runner] = {}
        self.shelf: dict[Hashable, Any] = {}

    def version(self) -> str:
        return str(self.side.version(self.places))

    def begin(self, workload: Workload, threads: int, copies: int) -> list[str]:
        self.drop(list(self.runners))
        self.job = Job(workload, threads, copies, self.places, self.shelf)
        self.builders = self.side.variants(self.job)
        return list(self.builders)

    def screen(self, variant: str) -> dict[str, Any]:
        w = self.job.workload
        runner = self.runners[variant] = self.builders[variant]()
        start = time.perf_counter()
        results = runner.result()
        seconds = time.perf_counter() - start
        error = reference.error(w, results, reference.expected(w, self.places))
        if seconds < SLOW_CALL_SECONDS or runner.starts_program or runner.compiles:
            seconds = self.time(variant, ROUND_SECONDS)
        if seconds < 2 * ROUND_SECONDS:
            seconds = min(seconds, self.time(variant, seconds))
        found = {"error": error, "seconds": seconds, "bits": runner.bits}
        return found | {"copies": self.job.copies, "tolerance": reference.tolerance(w)}

    def time(self, variant: str, roughly: float) -> float:
        runner = self.runners[variant]
        if runner.starts_program:
            return seconds_for(runner, 1)
        with pinned(self.job.threads):
            return time_round(runner, roughly)

    def probe(self) -> list[list[float]]:
        with pinned(self.job.threads):
            return list(self.side.probe(self.job)) if hasattr(self.side, "probe") else []

    def drop(self, variants: list[str]) -> None:
        for variant in variants:
            if variant in self.runners:
                self.runners.pop(variant).close()

    def release(self) -> None:
        """Empties the shelf, before a row with other weights."""
        self.drop(list(self.runners))
        self.builders = {}
        self.shelf.clear()
        gc.collect()
        if resident_bytes() > SPARE_BYTES:
            libc.malloc_trim(0)


def answer(worker: Worker, method: str, arguments: tuple[Any, ...]) -> tuple[str, Any]:
    try:
        return "done", getattr(worker, method)(*arguments)
    except Unavailable as reason:
        return "unavailable", str(reason)
    except Exception as trouble:
        traceback.print_exc()
        return "failed", f"{type(trouble).__name__}: {trouble}".splitlines()[0][:200]


def serve(parent: Connection) -> None:
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # stopped, it would not notice that its parent has gone
    worker = Worker(*parent.recv())
    gc.freeze()
    while True:
        method, arguments = parent.recv()
        start = time.perf_counter()
        reply = answer(worker, method, arguments)
        request = " ".join(str(getattr(argument, "name", argument)) for argument in arguments)
        print(f"{time.perf_counter() - start:.3f} s: {method} {request}", flush=True)
        parent.send(reply)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
