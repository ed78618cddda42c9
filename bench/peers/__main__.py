"""Times inferop beside other libraries, checks that their results agree, and writes a table, JSON and a chart."""

import argparse
import contextlib
import hashlib
import itertools
import os
import platform
import re
import sys
from pathlib import Path

from . import chart, report, workloads
from .files import write_whole
from .interface import Places, Side, Unavailable, Workload
from .measure import SlowVariants, measure
from .registry import SIDES
from .remote import Failed, Remote
from .results import Run
from .workloads import weights_of

ROOT = Path(__file__).resolve().parents[2]


def counts(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d{0,3}(,[1-9]\d{0,3})*", text):
        raise argparse.ArgumentTypeError(f'"{text}" is not a list of positive numbers, such as 1,2')
    return sorted({int(count) for count in text.split(",")}, reverse=True)


def peer_names(text: str) -> list[str]:
    known = [side.name for side in SIDES if not side.ours]
    names = [] if text == "none" else text.split(",")
    for name in set(names) - set(known):
        raise argparse.ArgumentTypeError(f'"{name}" is not "none" or one of {", ".join(known)}')
    return names


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/compare", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="ROW", help="a row's name, a prefix or a glob (default: every row)")
    add("--list", action="store_true", help="print the rows' names, and install nothing")
    add("--peers", type=peer_names, metavar="A,B", help="only these peers, or none")
    add("--threads", type=counts, default=[2, 1], metavar="N,M", help="thread counts (default: 1,2)")
    add("--rounds", type=int, choices=range(1, 100), metavar="N", help="of timing (default: 7, or 3 for slow rows)")
    add("--check", action="store_true", help="only check that results agree, which also fills the caches")
    add("--rescreen", action="store_true", help="also try the variants that were far behind in an earlier run")
    add("--resume", action="store_true", help="measure only the rows that are not saved yet, or failed")
    add("--publish", action="store_true", help="put the results of every row into docs/")
    add("--out", type=Path, default=ROOT / "build/compare/results", metavar="FOLDER", help="for reports and logs")
    options = parser.parse_intermixed_args(arguments)
    if options.check and options.publish:
        parser.error("--check times nothing, so there is nothing to --publish")
    return options


def describe_machine() -> str:
    name = re.search(r"^model name\s*: (.*)", cpu := Path("/proc/cpuinfo").read_text(), re.M)
    numbers = re.search(r"^cpu family\s*: (\d+)\nmodel\s*: (\d+)", cpu, re.M)
    words = [
        name[1] if name else platform.machine(),
        *([f"(family {numbers[1]}, model {numbers[2]})"] if numbers else []),
    ]
    return f"{' '.join(words)}, {os.cpu_count()} hardware threads{', virtual' if ' hypervisor' in cpu else ''}"


def open_run(options: argparse.Namespace) -> Run:
    """Only a whole run starts afresh, so that measuring one row again loses no others."""
    path, machine = options.out / "results.json", describe_machine()
    if not ((options.resume or options.patterns) and path.exists()):
        return Run(machine)
    try:
        run = Run.load(path)
    except (ValueError, KeyError, TypeError) as trouble:
        raise LookupError(f"{path} holds no results of this command; remove it, or give --out: {trouble!r}") from None
    if run.machine != machine:
        raise LookupError(f"{path} was measured on another machine; remove it, or give --out: {run.machine}")
    return run


def start_sides(sides: list[Side], places: Places, logs: Path, run: Run, stack: contextlib.ExitStack) -> list[Remote]:
    remotes = []
    for side in sorted(sides, key=lambda side: not side.ours):
        remote = stack.enter_context(contextlib.closing(Remote(side, places, logs)))
        try:
            side.install(places)
            run.versions[side.name] = remote.ask("version")
        except Unavailable as reason:
            run.absent[side.name] = str(reason)
            print(f"{side.name} is left out: {reason}", file=sys.stderr)
        except Failed as trouble:
            raise LookupError(f"{side.name} does not start: {trouble}; see {remote.log}") from None
        else:
            run.absent.pop(side.name, None)
            remotes.append(remote)
    return remotes


def chosen_sides(options: argparse.Namespace) -> list[Side]:
    return [side for side in SIDES if side.ours or options.peers is None or side.name in options.peers]


def is_done(run: Run, workload: Workload, threads: int, sides: list[Side]) -> bool:
    row = run.find(workload.name, threads)
    return bool(row and row.ours and not row.faults and not any(side.name in row.not_asked for side in sides))


def source_digest(side: Side) -> str:
    module = ROOT / "bench" / side.module.replace(".", "/")
    files = sorted(module.glob("*.py")) or [module.with_suffix(".py")]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def measure_all(rows: list[tuple[Workload, int]], options: argparse.Namespace, run: Run) -> None:
    places = Places(Path(os.environ["INFEROP_PEERS"]).resolve(), Path(os.environ["INFEROP_BUILD"]).resolve())
    with contextlib.ExitStack() as stack:
        sides = [side for side in chosen_sides(options) if any(side.runs(workload) for workload, _ in rows)]
        remotes = start_sides(sides, places, options.out, run, stack)
        editions = {r.side.name: f"{run.versions[r.side.name]} {source_digest(r.side)}" for r in remotes}
        slow = SlowVariants(places.peers / "slow-variants", editions, options.rescreen)
        for _, alike in itertools.groupby(rows, lambda row: weights_of(row[0])):
            for workload, threads in alike:
                present = [remote for remote in remotes if remote.side.runs(workload)]
                row = measure(workload, threads, present, slow, 0 if options.check else options.rounds)
                left_out = [side for side in SIDES if side.runs(workload) and side not in sides]
                row.not_asked = [side.name for side in left_out]
                print(report.progress(row, options.check), flush=True)
                run.record(row)
                if not options.check:
                    run.save(options.out / "results.json")
            for remote in present:
                if remote.process:
                    remote.ask("release")


def publish(run: Run, threads: list[int]) -> None:
    rows = [(workload.name, run.find(workload.name, count)) for workload in workloads.WORKLOADS for count in threads]
    if missing := [name for name, row in rows if not row or not row.attempts or row.not_asked]:
        raise LookupError(
            f"nothing was published: {missing[0]} and {len(missing) - 1} more are incomplete; use --resume"
        )
    page = ROOT / "docs/comparison.md"
    write_whole(page, report.with_results(page.read_text(), run))
    write_whole(page.with_suffix(".svg"), chart.draw(run))
    run.save(page.with_suffix(".json"))


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    chosen = workloads.select(options.patterns)
    if options.list:
        print("\n".join(workload.name for workload in chosen))
        return 0
    run = open_run(options)
    rows, sides = [(w, count) for w in chosen for count in options.threads], chosen_sides(options)
    measure_all([row for row in rows if not (options.resume and is_done(run, *row, sides))], options, run)
    if not options.check:
        order = {workload.name: place for place, workload in enumerate(workloads.WORKLOADS)}
        run.rows = sorted(
            (row for row in run.rows if row.name in order), key=lambda row: (order[row.name], row.threads)
        )
        write_whole(options.out / "report.md", report.markdown(run, every_variant=True))
        write_whole(options.out / "chart.svg", chart.draw(run))
        print(f"{report.totals(run)} The reports are in {options.out}.")
    if options.publish:
        publish(run, options.threads)
    return 0 if all(is_done(run, *row, sides) for row in rows) else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (LookupError, OSError, Failed) as problem:
        print(f"scripts/compare: {problem}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
