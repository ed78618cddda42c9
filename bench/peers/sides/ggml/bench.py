"""Turns the nodes of one call into a Runner."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import cycle

from ... import inputs
from ...interface import Array, Job, Runner
from .library import (
    BF16,
    F16,
    F32,
    Allocator,
    Backend,
    Call,
    Context,
    Graph,
    Outputs,
    Stored,
    Tensor,
    elements,
    load,
    read,
)

CALLS_IN_GRAPH = 32  # of a small operator: in a model it is a node, and does not pay for starting a graph
Results = Mapping[str, Array]


def half_types(job: Job) -> list[int]:
    """Without instructions for bf16, ggml's products are faster in f16."""
    return [F16, BF16] if load(job.places.peers).cpu_has_avx512_bf16() else [F16]


class Bench:
    """One variant's tensors and graphs."""

    def __init__(self, job: Job) -> None:
        self.job, self.w, self.data = job, job.workload, inputs.make(job.workload)
        self.library = load(job.places.peers)
        self.backend = Backend(self.library, job.threads)
        self.held: list[Stored] = []

    def tensor(self, values: Array, kind: int = F32) -> Tensor:
        self.held.append(Stored(self.library, kind, values.shape, elements(values, kind)))
        return self.held[-1].tensor

    def copies(self, values: Array, kind: int = F32) -> list[Tensor]:
        converted = elements(values, kind)
        made = [Stored(self.library, kind, values.shape, converted) for _ in range(self.job.copies)]
        self.held += made
        return [each.tensor for each in made]

    def kept(self, key: Hashable, make: Callable[[], Stored]) -> Tensor:
        self.held.append(self.job.keep(key, make))
        return self.held[-1].tensor

    def runner(
        self,
        call: Callable[[Context, int], Outputs],
        arrange: Callable[[Results], Results],
        bits: float = 0,
        streams: bool = False,
    ) -> Runner:
        """`call` builds the nodes for one copy. If it `streams`, each copy has outputs of its own as well."""
        calls: list[Call] = [
            partial(lambda copy, context: call(context, copy), copy) for copy in range(self.job.copies)
        ]
        shared = Allocator(self.library)
        graphs = [Graph(self.backend, Allocator(self.library) if streams else shared, [each]) for each in calls]
        singles = cycle(graphs)
        batches = cycle(self.batches(calls) if streams and self.w.tokens == 1 else [])

        def run(count: int) -> None:
            while count >= CALLS_IN_GRAPH and (batch := next(batches, None)):
                batch.compute()
                count -= CALLS_IN_GRAPH
            for _ in range(count):
                next(singles).compute()

        def result() -> Results:
            graphs[0].compute()
            return arrange({name: read(tensor) for name, tensor in graphs[0].outputs.items()})

        return Runner(run, result, bits, close=self.held.clear)

    def batches(self, calls: list[Call]) -> list[Graph]:
        turns = cycle(calls)
        return [
            Graph(self.backend, Allocator(self.library), [next(turns) for _ in range(CALLS_IN_GRAPH)])
            for _ in range(0, len(calls), CALLS_IN_GRAPH)
        ]

    def as_rows(self, results: Results) -> Results:
        return {name: values.reshape(self.w.rows, -1) for name, values in results.items()}

    def as_heads(self, results: Results) -> Results:
        return {name: values.reshape(self.w.rows, -1, self.w.head_size) for name, values in results.items()}
