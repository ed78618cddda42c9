"""Times all-reduce on two ranks of this machine beside Open MPI's and PyTorch's gloo, and prints a Markdown table.

Usage: compare.py BUILD_FOLDER [--rounds N]. It needs PyTorch, and a build with the mpi plug-in.

Each of Open MPI's algorithms runs by turns with ours, and its fastest counts. gloo runs between those launches,
bound to cores and not, and again its fastest counts. Every figure is the median over the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = {14336: "14 KB", 16 << 20: "16 MB"}
MPI_ALGORITHMS = range(7)  # 0 is its own choice
MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "vader,self",
    "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
}

Times = dict[str, float]


def launch(words: list[str], settings: dict[str, str], binding: str = "core") -> list[Times]:
    command = ["mpirun", "-n", "2", "--bind-to", binding, *words]
    printed = subprocess.run(
        command, env=os.environ | MPI_SETTINGS | settings, check=True, stdout=subprocess.PIPE
    ).stdout
    return [json.loads(line) for line in printed.splitlines()]


def time_gloo(store: str) -> None:
    """One rank, which mpirun only starts and binds. gloo sums in place alone; its faster type counts."""
    import torch
    from torch import distributed

    torch.set_num_threads(1)
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    for size in SIZES:
        medians = []
        for dtype in [torch.float32, torch.bfloat16]:
            values, seconds = torch.ones(size // dtype.itemsize, dtype=dtype), []
            for _ in range(7 if size > 1 << 20 else 101):
                start = time.perf_counter()
                distributed.all_reduce(values)
                seconds.append(time.perf_counter() - start)
            medians.append(statistics.median(seconds))
        if rank == 0:
            print(json.dumps({"bytes": size, "gloo": min(medians)}))
    distributed.destroy_process_group()


def measure_round(program: Path) -> dict[tuple[int, bool], Times]:
    fastest: dict[tuple[int, bool], Times] = {}
    for algorithm in MPI_ALGORITHMS:
        choice = {"OMPI_MCA_coll_tuned_allreduce_algorithm": str(algorithm)}
        for times in launch([str(program), *map(str, SIZES)], choice):
            case = int(times["bytes"]), bool(times["in_place"])
            if case not in fastest or times["mpi"] < fastest[case]["mpi"]:
                fastest[case] = times
    for binding in ["core", "none"]:
        with tempfile.TemporaryDirectory() as folder:
            words = [sys.executable, __file__, folder, "--as-gloo-rank"]
            for times in launch(words, {"GLOO_SOCKET_IFNAME": "lo"}, binding):
                row = fastest[int(times["bytes"]), True]
                row["gloo"] = min(times["gloo"], row.get("gloo", times["gloo"]))
    return fastest


def format_row(size: int, in_place: bool, rounds: list[Times]) -> str:
    cells = [SIZES[size] + (", in place" if in_place else "")]
    for name in ["f32", "bf16", "mpi", "gloo"]:
        cells.append(f"{1e6 * statistics.median(t[name] for t in rounds):.1f}" if name in rounds[0] else "")
    for peer in ["mpi", "gloo"]:
        ours = ["f32", "bf16"] if peer in rounds[0] else []
        cells.append(" / ".join(f"{statistics.median(t[peer] / t[name] for t in rounds):.2f}" for name in ours))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--as-gloo-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_gloo_rank:
        time_gloo(str(options.folder / "store"))
        return
    program = options.folder / "bench" / "all_reduce_times"
    if not program.exists():
        sys.exit(f"compare.py: {program} is missing; install Open MPI's development files and build again")
    rounds = [measure_round(program) for _ in range(options.rounds)]
    print("| message | f32, µs | bf16, µs | MPI, µs | gloo, µs | MPI over f32 / bf16 | gloo over f32 / bf16 |")
    print("|---" * 7 + "|")
    for case in rounds[0]:
        print(format_row(*case, [times[case] for times in rounds]))


if __name__ == "__main__":
    main()
