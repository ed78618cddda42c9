"""The results as text and as Markdown."""

import math
from collections import Counter
from collections.abc import Iterable

from .results import PROBE_FAULT_SHARE, Attempt, Row, Run

BEGIN = "<!-- scripts/compare --publish writes from here -->"
END = "<!-- to here -->"


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.0f}" if seconds >= 1e-4 else f"{seconds * 1e6:.3g}"


def floored(value: float, digits: int) -> str:
    """Rounding up could show a goal as reached beside a verdict that it is not."""
    return f"{math.floor(value * 10**digits + 1e-9) / 10**digits:.{digits}f}"


def error_text(attempt: Attempt) -> str:
    return "not finite" if attempt.error is None else f"{attempt.error:.0e}".replace("e-0", "e-").replace("0e+00", "0")


def cell(row: Row, attempt: Attempt | None) -> str:
    """A time with its error."""
    if not attempt:
        return ""
    if attempt.failure:
        return "FAILED"
    bits = f", {attempt.bits:.3g} b" if attempt.bits else ""
    return f"{microseconds(attempt.seconds)} ({error_text(attempt)}{bits}){'' if row.agrees(attempt) else ' DISAGREES'}"


def share_text(row: Row) -> str:
    if not row.limit or row.share is None:
        return ""
    return f"{floored(100 * row.share, 0)}% {row.limit.kind}{', probe low' if row.share > PROBE_FAULT_SHARE else ''}"


def ratio_text(row: Row) -> str:
    return "" if row.ratio is None else floored(row.ratio, 2 if row.ratio < 10 else 1)


def on_threads(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"


def remark(row: Row, attempt: Attempt) -> str:
    """What went wrong, if anything did."""
    if attempt.skipped or row.agrees(attempt):
        return ""
    return attempt.failure or f"its error is {error_text(attempt)}, where {row.tolerance:g} is allowed"


def progress(row: Row, only_checked: bool) -> str:
    outcome = f"{row.verdict}: ratio {ratio_text(row) or 'none'}, goal {row.goal:g}; {share_text(row) or 'no limit'}"
    if only_checked:
        outcome = row.verdict if row.faults or not row.ours else "agrees"
    shown = [a for a in row.attempts if not a.skipped and (only_checked or a in row.bests or remark(row, a))]
    lines = [f"    {a.side + ', ' + a.variant:48} {cell(row, a)} {remark(row, a)}".rstrip() for a in shown]
    return "\n".join([f"{row.name} on {on_threads(row.threads)}: {outcome}", *lines])


def totals(run: Run) -> str:
    verdicts = Counter(row.verdict for row in run.rows)
    losses = sum(row.ratio is not None and row.ratio < 1 for row in run.rows)
    order = ("met", "at limit", "missed", "no peer", "not measured", "FAILED")
    listed = ", ".join(f"{verdicts[verdict]} {verdict}" for verdict in order if verdicts[verdict])
    return f"Of {len(run.rows)} measurements: {listed}. A peer is faster in {losses}."


def table(titles: list[str], rows: Iterable[list[str]]) -> str:
    lines = ["| " + " | ".join(text.replace("|", "/") for text in cells) + " |" for cells in (titles, *rows)]
    return "\n".join([lines[0], "|---" * len(titles) + "|", *lines[1:]])


def verdicts(rows: list[Row]) -> str:
    def cells(row: Row) -> list[str]:
        ours, peer = next((best for best in row.bests if best.ours), None), row.fastest_peer
        verdict = row.verdict if row.verdict in ("met", "at limit") else f"**{row.verdict}**"
        slower = [f"{best.side} {cell(row, best)}" for best in row.bests if not best.ours and best is not peer]
        others = "; ".join([*slower, *(f"{side} not asked" for side in row.not_asked)])
        fastest = [f"{peer.side}, {peer.variant}" if peer else "", cell(row, peer)]
        return [row.name, verdict, ratio_text(row), f"{row.goal:g}", share_text(row), cell(row, ours), *fastest, others]

    titles = [
        "row",
        "verdict",
        "ratio",
        "goal",
        "share of limit",
        "inferop, µs",
        "fastest peer",
        "µs",
        "other peers, µs",
    ]
    return table(titles, map(cells, rows))


def variants(run: Run, every_variant: bool) -> list[list[str]]:
    return [
        [row.name, str(row.threads), a.side, a.variant, "" if a.skipped else cell(row, a), a.skipped or remark(row, a)]
        for row in run.rows
        for a in row.attempts
        if every_variant or remark(row, a)
    ]


def markdown(run: Run, every_variant: bool = False) -> str:
    sides = [*map(list, run.versions.items()), *([name, f"left out: {why}"] for name, why in run.absent.items())]
    parts = [f"Measured natively on: {run.machine}. {totals(run)}", table(["side", "version"], sides)]
    for threads in sorted({row.threads for row in run.rows}, reverse=True):
        parts += [f"### On {on_threads(threads)}", verdicts([row for row in run.rows if row.threads == threads])]
    if listed := variants(run, every_variant):
        parts.append("### Every variant" if every_variant else "### Variants that disagree or fail")
        parts.append(table(["row", "threads", "side", "variant", "µs", "remark"], listed))
    return "\n\n".join(parts) + "\n"


def with_results(page: str, run: Run) -> str:
    """The page, with the results in place of whatever stood between its marks."""
    before, _, rest = page.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise LookupError(f"the page lacks the lines {BEGIN} and {END}")
    return f"{before}{BEGIN}\n\n![Each row's ratio beside its goal](comparison.svg)\n\n{markdown(run)}\n{END}{after}"
