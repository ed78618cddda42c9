"""What the harness and a side, which is one library's way of running the workloads, know of each other.

A side is a module that runs in a process of its own, and has two functions:

    version(places: Places) -> str
    variants(job: Job) -> Variants     empty if the library cannot run the workload

Each variant is one formulation, type or setting. All are checked and screened, and the fastest that agrees counts.
A variant may keep data in any type that holds the inputs exactly, but the codes of quantised weights keep their width.
It rounds activations to 8 bits only for such weights. Threads must outlive a call: they are pinned while it is timed.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

Array = Any  # NumPy's, which the reports and their tests do without
Kept = TypeVar("Kept")


@dataclass(frozen=True)
class Workload:
    """One row. Its name and sizes mean what they do in bench/workloads.h; inputs.py lists each operator's tensors."""

    name: str
    op: str
    goal: float = 1.0  # the fastest peer's time over ours
    tokens: int = 1  # rows; for attention, the queries of each sequence
    q_heads: int = 0
    kv_heads: int = 0
    head_size: int = 0
    sequences: int = 1
    context: int = 0  # keys of each sequence, its queries included
    chunk: int = 0  # if not 0, the first sequence has this many queries
    window: int = 0
    n: int = 0  # a weight's rows, a row's width, the experts' inner size or MLA's query rank
    k: int = 0  # a weight's columns, or the hidden size
    experts: int = 0
    top_k: int = 0
    groups: int = 0  # of experts
    format: str = "dense"  # or int8 or int4, whose activations may be rounded to 8 bits
    group_size: int = 0  # columns that share a scale; 0 is all of them
    cache: str = ""  # i8 or fp8, if the cache has 8 bits
    residual: bool = False

    @property
    def query_counts(self) -> list[int]:
        return [self.chunk or self.tokens] + [self.tokens] * (self.sequences - 1)

    @property
    def rows(self) -> int:
        """The length of every result's first axis."""
        return sum(self.query_counts)


@dataclass(frozen=True)
class Places:
    peers: Path  # where peers are installed, a folder each; checkouts may share it
    build: Path  # this checkout's CMake build


@dataclass
class Job:
    workload: Workload
    threads: int
    copies: int  # of the data, through which calls rotate so as to outgrow the last-level cache; see inputs.py
    places: Places
    shelf: dict[Hashable, Any] = field(default_factory=dict)

    def keep(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Makes something dear, such as packed weights, once. It is kept across thread counts, and across workloads
        that have weights and differ only in `tokens`; those have the same weights, but may differ in `copies`."""
        if key not in self.shelf:
            self.shelf[key] = make()
        kept: Kept = self.shelf[key]
        return kept


@dataclass
class Runner:
    """A variant that is ready to run. Whatever it holds is dropped, after `close`, when its row is done."""

    # Makes this many calls, each on the copy after the last one's; in native code, if users call the library from
    # there. A runner that starts a program returns the seconds that the calls took by that program's own clock.
    run: Callable[[int], float | None]
    # Makes one call on copy 0, and gives its outputs as f32 or integers. It is called once, before `run`.
    result: Callable[[], Mapping[str, Array]]
    bits: float = 0  # stored for each weight or cached value, scales included; 0 if there are none
    starts_program: bool = False  # so it is neither pinned nor warmed up
    compiles: bool = False  # in its first call, whose time then says nothing
    close: Callable[[], None] = lambda: None


Variants = Mapping[str, Callable[[], Runner]]  # by a short name; one that is known to be slow is never built


class Unavailable(Exception):
    """A peer cannot be installed on this machine, or a variant cannot be built on it. The reports give the reason."""


@dataclass(frozen=True)
class Side:
    name: str  # on the command line and in the reports
    module: str
    ops: tuple[str, ...] = ()  # those for which it is worth starting; empty for every operator, but not for "model"
    install: Callable[[Places], None] = lambda places: None  # says what it fetches first; quick if nothing is missing
    python: str = "venv/bin/python"  # within Places.peers
    environment: Mapping[str, str] = field(default_factory=dict)
    ours: bool = False

    def runs(self, workload: Workload) -> bool:
        return workload.op in self.ops if self.ops else workload.op != "model"
