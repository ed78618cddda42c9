"""What a run measured, and what follows from it."""

import json
import math
import statistics
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from .files import write_whole

ENOUGH_OF_LIMIT = {"memory": 0.93, "compute": 0.88}
PROBE_FAULT_SHARE = 1.05


@dataclass
class Attempt:
    """One variant of one side, on one row."""

    side: str
    variant: str
    ours: bool = False
    error: float | None = None  # None if it gave no result, or one that is not finite
    bits: float = 0
    screened: float = 0  # seconds for a call, roughly
    rounds: list[float] = field(default_factory=list)  # seconds for a call; none unless it was a contender
    skipped: str = ""  # why it was not run, which is no fault
    failure: str = ""

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds) if self.rounds else self.screened


@dataclass
class Limit:
    seconds: float
    kind: str  # a key of ENOUGH_OF_LIMIT


def limit_from(rounds: list[list[list[float]]]) -> Limit:
    """From the seconds that each round's probes allow: for bytes, float products and integer products, by variant.
    As in `inferop bench`, the variant with the best median counts, and the two kinds of product add."""
    memory, floats, integers = (
        min(map(statistics.median, zip(*resource, strict=True)), default=0) for resource in zip(*rounds, strict=True)
    )
    return Limit(memory, "memory") if memory >= floats + integers else Limit(floats + integers, "compute")


@dataclass
class Row:
    name: str
    threads: int
    goal: float
    tolerance: float = 0
    copies: int = 1
    attempts: list[Attempt] = field(default_factory=list)
    limit: Limit | None = None
    not_asked: list[str] = field(default_factory=list)  # the peers that the command line left out

    def agrees(self, attempt: Attempt) -> bool:
        return not attempt.failure and attempt.error is not None and attempt.error <= self.tolerance

    def best_of(self, side: str) -> Attempt | None:
        """Its fastest variant that agrees; failing that, the one that shows what went wrong."""
        tried = [a for a in self.attempts if a.side == side and not a.skipped]
        return min(tried, key=lambda a: (not self.agrees(a), bool(a.failure), not a.rounds, a.seconds), default=None)

    @property
    def bests(self) -> list[Attempt]:
        """Of each side, in the order in which they ran."""
        return [best for side in dict.fromkeys(a.side for a in self.attempts) if (best := self.best_of(side))]

    @property
    def ours(self) -> Attempt | None:
        return next((best for best in self.bests if best.ours and self.agrees(best)), None)

    @property
    def fastest_peer(self) -> Attempt | None:
        return min((b for b in self.bests if not b.ours and self.agrees(b)), key=lambda a: a.seconds, default=None)

    @property
    def ratio(self) -> float | None:
        return self.fastest_peer.seconds / self.ours.seconds if self.ours and self.fastest_peer else None

    @property
    def share(self) -> float | None:
        return self.limit.seconds / self.ours.seconds if self.ours and self.limit else None

    @property
    def faults(self) -> list[Attempt]:
        """Whatever failed, and each side with no variant that agrees. Any of these fails the run."""
        wrong = [best for best in self.bests if not best.failure and not self.agrees(best)]
        return [attempt for attempt in self.attempts if attempt.failure] + wrong

    @property
    def verdict(self) -> str:
        if self.faults:
            return "FAILED"
        if not self.ours:
            return "not measured"
        if self.ratio is not None and self.ratio >= self.goal:
            return "met"
        if self.limit and self.share is not None and self.share >= ENOUGH_OF_LIMIT[self.limit.kind]:
            return "at limit"
        return "no peer" if self.ratio is None else "missed"


@dataclass
class Run:
    machine: str
    versions: dict[str, str] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)  # why a side could not be installed
    rows: list[Row] = field(default_factory=list)

    def find(self, name: str, threads: int) -> Row | None:
        return next((row for row in self.rows if (row.name, row.threads) == (name, threads)), None)

    def record(self, row: Row) -> None:
        self.rows = [old for old in self.rows if (old.name, old.threads) != (row.name, row.threads)] + [row]

    def save(self, path: Path) -> None:
        """A line for each row, with what follows from it for other programs to read."""
        rows = []
        for row in self.rows:
            peer = row.fastest_peer and row.fastest_peer.side
            derived = {"fastest_peer": peer, "ratio": row.ratio, "share": row.share, "verdict": row.verdict}
            rows.append(json.dumps(asdict(row) | derived, allow_nan=False))
        head = json.dumps({"machine": self.machine, "versions": self.versions, "absent": self.absent})
        write_whole(path, head[:-1] + ', "rows": [\n' + ",\n".join(rows) + "\n]}\n")

    @staticmethod
    def load(path: Path) -> "Run":
        saved = json.loads(path.read_text())
        rows = [Row(**{key.name: row[key.name] for key in fields(Row) if key.name in row}) for row in saved["rows"]]
        for row, plain in zip(rows, saved["rows"], strict=True):
            row.attempts = [Attempt(**attempt) for attempt in plain["attempts"]]
            row.limit = plain["limit"] and Limit(**plain["limit"])
        return Run(saved["machine"], saved["versions"], saved["absent"], rows)


def significant(value: float) -> float | None:
    """Four digits are more than any figure here has."""
    return float(f"{value:.4g}") if math.isfinite(value) else None
