"""Measures one row: checks and screens every variant, then times the contenders in turn."""

import json
from pathlib import Path

from .files import write_whole
from .interface import Unavailable, Workload
from .remote import Failed, Remote
from .results import Attempt, Row, limit_from, significant

CONTENDER_MARGIN = 1.3  # over the same side's best variant
MOST_CONTENDERS = 2  # of a side
HOPELESS_MARGIN = 2.5  # over the same side's best variant, which later runs remember
DISTANT_MARGIN = 1.7  # over the fastest peer, so that one round is enough
ROUNDS, SLOW_ROUNDS, SLOW_SECONDS = 7, 3, 0.08


class SlowVariants:
    """The variants that were hopeless in an earlier run, some of which take seconds to build or to call."""

    def __init__(self, folder: Path, versions: dict[str, str], forget: bool) -> None:
        self.folder, self.versions, self.forget = folder, versions, forget

    def known(self, side: str, row: Row) -> set[str]:
        """Halving the threads cannot make up for the margin."""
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
        slow = {a.variant for a in tried if a.seconds > HOPELESS_MARGIN * max(best.seconds, best.screened)}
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
    ranked = sorted(filter(row.agrees, attempts), key=lambda attempt: attempt.screened)
    return [
        attempt for attempt in ranked[:MOST_CONTENDERS] if attempt.screened <= CONTENDER_MARGIN * ranked[0].screened
    ]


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
            attempt.skipped = f"over {HOPELESS_MARGIN} times slower than another in an earlier run"
            continue
        screen(remote, row, attempt)
        if not remote.process:
            return []
    contenders = contenders_among(row, attempts)
    remote.ask("drop", [attempt.variant for attempt in attempts if attempt not in contenders])
    return contenders


def is_distant(attempt: Attempt, row: Row) -> bool:
    fastest = row.fastest_peer
    if attempt.ours or not attempt.rounds or not fastest:
        return False
    return min(attempt.screened, *attempt.rounds) > DISTANT_MARGIN * fastest.seconds


def time_in_turn(row: Row, contenders: list[tuple[Remote, Attempt]], rounds: int) -> None:
    probes = []
    for number in range(rounds):
        for remote, attempt in contenders[:: -1 if number % 2 else 1]:
            if attempt.failure or is_distant(attempt, row):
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
        rounds = SLOW_ROUNDS if row.ours and row.ours.seconds > SLOW_SECONDS else ROUNDS
    time_in_turn(row, contenders, rounds)
    for remote in remotes if rounds else []:
        slow.remember(remote.side.name, row)
    return row
