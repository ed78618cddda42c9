"""Measures one row: checks and screens every variant, then times the contenders in turn."""

import json
from pathlib import Path

from .files import write_whole
from .interface import Unavailable, Workload
from .remote import Failed, Remote
from .results import Attempt, Row, limit_from, significant

CLOSE = 1.3  # times another's time
DISTANT = 1.7
HOPELESS = 2.5
MOST_CONTENDERS = 2  # of a side
ROUNDS, FEW_ROUNDS, SLOW_SECONDS = 7, 3, 0.08


def is_behind(attempt: Attempt, row: Row, margin: float) -> bool:
    """Whether even its best time so far is that far from the fastest peer's."""
    fastest = row.fastest_peer
    if attempt.ours or not attempt.rounds or not fastest:
        return False
    return min(attempt.screened, *attempt.rounds) > margin * fastest.seconds


class SlowVariants:
    """The variants that were far behind in an earlier run, some of which take seconds to build or to call."""

    def __init__(self, folder: Path, versions: dict[str, str], forget: bool) -> None:
        """What is known of a side holds only for its entry in `versions`."""
        self.folder, self.versions, self.forget = folder, versions, forget

    def known(self, side: str, row: Row) -> set[str]:
        """What was far behind on twice the threads is not tried either."""
        found = set()
        for threads in () if self.forget else (row.threads, 2 * row.threads):
            path = self.folder / side / f"{row.name}.{threads}.json"
            if path.exists():
                found.update(json.loads(path.read_text()).get(self.versions.get(side), []))
        return found

    def remember(self, side: str, row: Row) -> None:
        best = row.best_of(side)
        if not best or not row.agrees(best):
            return
        tried = [a for a in row.attempts if a.side == side and row.agrees(a)]
        worth_trying = best.seconds if is_behind(best, row, DISTANT) else HOPELESS * max(best.seconds, best.screened)
        slow = {attempt.variant for attempt in tried if attempt.seconds > worth_trying}
        content = {self.versions.get(side): sorted(slow | self.known(side, row))}
        write_whole(self.folder / side / f"{row.name}.{row.threads}.json", json.dumps(content))


def give_up(attempt: Attempt, trouble: Exception) -> None:
    if isinstance(trouble, Unavailable):
        attempt.skipped = str(trouble)
    else:
        attempt.failure = str(trouble)


def screen(remote: Remote, row: Row, attempt: Attempt) -> None:
    try:
        found = remote.ask("screen", attempt.variant)
    except (Failed, Unavailable) as trouble:
        give_up(attempt, trouble)
    else:
        attempt.error, attempt.bits = significant(found["error"]), found["bits"]
        attempt.screened = significant(found["seconds"]) or 0
        row.tolerance, row.copies = found["tolerance"], found["copies"]


def contenders_among(row: Row, attempts: list[Attempt]) -> list[Attempt]:
    """A slow call is screened by its first run, which may include page faults."""
    ranked = sorted(filter(row.agrees, attempts), key=lambda attempt: attempt.screened)[:MOST_CONTENDERS]
    return [a for a in ranked if a.screened <= (DISTANT if a.screened > SLOW_SECONDS else CLOSE) * ranked[0].screened]


def screen_side(remote: Remote, workload: Workload, row: Row, known_slow: set[str]) -> list[Attempt]:
    """Adds the side's attempts to the row, and returns those that are worth timing."""
    side = remote.side
    try:
        variants = remote.ask("begin", workload, row.threads, row.copies)
    except (Failed, Unavailable) as trouble:
        row.attempts.append(Attempt(side.name, "", side.ours))
        give_up(row.attempts[-1], trouble)
        return []
    attempts = [Attempt(side.name, variant, side.ours) for variant in variants]
    for attempt in attempts:
        row.attempts.append(attempt)
        if attempt.variant in known_slow:
            attempt.skipped = "far behind in an earlier run"
            continue
        screen(remote, row, attempt)
        if not remote.process:
            return []
    contenders = contenders_among(row, attempts)
    remote.ask("drop", [attempt.variant for attempt in attempts if attempt not in contenders])
    return contenders


def needs_another_round(attempt: Attempt, row: Row) -> bool:
    if attempt.failure:
        return False
    if attempt.screened <= SLOW_SECONDS:
        return len(attempt.rounds) < FEW_ROUNDS or not is_behind(attempt, row, DISTANT)
    return not (is_behind(attempt, row, CLOSE) or is_behind(row.best_of(attempt.side) or attempt, row, DISTANT))


def time_in_turn(row: Row, contenders: list[tuple[Remote, Attempt]], rounds: int) -> None:
    probes = []
    for number in range(rounds):
        for remote, attempt in contenders[:: -1 if number % 2 else 1]:
            if not needs_another_round(attempt, row):
                continue
            try:
                attempt.rounds.append(significant(remote.ask("time", attempt.variant, attempt.seconds)) or 0)
                if attempt.ours and (probed := remote.ask("probe")):
                    probes.append(probed)
            except Failed as trouble:
                attempt.failure = str(trouble)
    row.limit = limit_from(probes) if probes else None


def measure(workload: Workload, threads: int, remotes: list[Remote], slow: SlowVariants, rounds: int | None) -> Row:
    """Our side must come first. Without `rounds`, a row gets as many as it can afford; with 0 it is only checked."""
    row = Row(workload.name, threads, workload.goal)
    contenders = [
        (remote, attempt)
        for remote in remotes
        for attempt in screen_side(remote, workload, row, slow.known(remote.side.name, row))
    ]
    if rounds is None:
        rounds = FEW_ROUNDS if row.ours and row.ours.seconds > SLOW_SECONDS else ROUNDS
    time_in_turn(row, contenders, rounds)
    for remote in remotes if rounds else []:
        slow.remember(remote.side.name, row)
    return row
