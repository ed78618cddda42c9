"""The rows that run a whole model. Their `op` is "model"."""

from collections.abc import Mapping

from .interface import Array, Places, Workload

WORKLOADS: list[Workload] = []


def expected(workload: Workload, places: Places) -> Mapping[str, Array]:
    """What each side's result is held against, whole. Each row of the first axis is judged by itself."""
    raise LookupError(f"no model for {workload.name}")


def tolerance(workload: Workload) -> float:
    """Of a row's distance from the expected one, over that one's length."""
    raise LookupError(f"no model for {workload.name}")
