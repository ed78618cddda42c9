#!/usr/bin/env python3
"""Estimates the x86 products' inner loops with llvm-mca, from a build's own objects. See docs/instruction-sets.md."""

import argparse
import heapq
import math
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

CPUS = {"avx512": ("sapphirerapids", "znver4"), "avxvnni": ("alderlake",)}
ITERATIONS = 20
TILE = re.compile(r"(\w+)_(\d+)x(\d+)$")  # as DEFINE_TILE names them
MULTIPLY = re.compile(r"(\{vex\} )?(vfmadd\d+ps|vdpbf16ps|vpdp\w+|vpmaddwd|vpmaddubsw|tdp\w+) ")


@dataclass
class Loop:
    """A function's hottest loop, as one pass along its shortest path."""

    instructions: list[str]

    def count(self, pattern: str) -> int:
        return sum(bool(re.search(pattern, text)) for text in self.instructions)

    def products(self) -> list[str]:
        """The commonest kind of multiply. Any other decodes or scales."""
        kinds = defaultdict(list)
        for text in self.instructions:
            if found := MULTIPLY.match(text):
                kinds[re.sub(r"\d+ps", "231ps", found[0]) if "fmadd" in text else found[0]].append(text)
        kind = max(kinds, key=lambda name: len(kinds[name]))
        return [kind] * len(kinds[kind])

    def vector_spills(self) -> int:
        return self.count(r"\(%rsp.*%[xyz]mm|%[xyz]mm.*\(%rsp")

    def scalar_spills(self) -> int:
        return self.count(r"\(%rsp") - self.vector_spills()


def disassemble(path: Path) -> dict[str, dict[int, str]]:
    """Each function's instructions, by address."""
    listing = subprocess.run(["objdump", "-d", "--no-show-raw-insn", path], check=True, capture_output=True, text=True)
    functions: dict[str, dict[int, str]] = {}
    code: dict[int, str] = {}
    for line in listing.stdout.splitlines():
        if found := re.match(r"[0-9a-f]+ <(.+)>:", line):
            code = functions[found[1]] = {}
        elif found := re.match(r" *([0-9a-f]+):\t([^#<]*)", line):
            code[int(found[1], 16)] = " ".join(found[2].split())
    return functions


def successors(code: dict[int, str]) -> dict[int, list[int]]:
    addresses = list(code)
    graph = {}
    for address, following in zip(addresses, [*addresses[1:], -1], strict=True):
        jump = re.match(r"j\w+ ([0-9a-f]+)$", code[address])
        targets = [int(jump[1], 16)] if jump else []
        if not code[address].startswith(("jmp", "ret")):
            targets.append(following)
        graph[address] = [target for target in targets if target in code]
    return graph


def shortest_cycle(graph: dict[int, list[int]], start: int) -> list[int]:
    """Empty if there is none."""
    came_from: dict[int, int] = {}
    queue = [(1, target, start) for target in graph[start]]
    while queue and start not in came_from:
        length, address, source = heapq.heappop(queue)
        if address not in came_from:
            came_from[address] = source
            for target in graph[address]:
                heapq.heappush(queue, (length + 1, target, address))
    cycle = [came_from[start]] if start in came_from else []
    while cycle and cycle[-1] != start:
        cycle.append(came_from[cycle[-1]])
    return cycle[::-1]


def find_loops(code: dict[int, str]) -> list[Loop]:
    """The innermost loops that multiply, from the one that multiplies most."""
    graph = successors(code)
    cycles: list[list[int]] = []
    multiplied = False  # since the last jump or its target; one search serves all of such a block
    targets = {after[0] for address, after in graph.items() if after and code[address].startswith("j")}
    for address, text in code.items():
        multiplied &= address not in targets and not text.startswith("j")
        if MULTIPLY.match(text) and not multiplied:
            multiplied = True
            cycles.append(shortest_cycle(graph, address))
    seen: set[int] = set()
    loops = []
    for cycle in sorted(filter(None, cycles), key=len):
        if seen.isdisjoint(cycle):
            loops.append(Loop([code[step] for step in cycle if "nop" not in code[step]]))
        seen.update(cycle)
    return sorted(loops, key=lambda loop: -len(loop.products()))


def only_multiplies(loop: Loop) -> list[str]:
    """The loop's products with nothing to wait for. Without VNNI a product includes the addition to its sum."""
    size = "zmm" if loop.count("%zmm") else "ymm"
    lines = []
    for index, kind in enumerate(loop.products()):
        register = f"%{size}{index % (28 if size == 'zmm' else 14) + 2}"
        lines.append(f"{kind} %{size}0, %{size}1, {register}")
        if "vpmadd" in kind:
            lines.append(f"vpaddd %{size}0, %{size}1, {register}")
    return lines


def run_mca(mca: str, cpu: str, bodies: list[list[str]], iterations: int) -> str:
    regions = ["\n".join(["# LLVM-MCA-BEGIN", *body, "# LLVM-MCA-END"]) for body in bodies]
    source = re.sub(r"^(j\w+) [0-9a-f]+$", r"\1 .", "\n".join(regions), flags=re.MULTILINE)
    command = [mca, f"-mcpu={cpu}", "-mtriple=x86_64", f"-iterations={iterations}", "-instruction-info=false"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if result.returncode or "error" in result.stderr:
        sys.exit(f"llvm-mca failed: {result.stderr.strip()}")
    return result.stdout


def simulated_cycles(mca: str, cpu: str, bodies: list[list[str]]) -> list[float]:
    """The difference of two runs leaves out the filling of the pipeline."""
    short, long = (re.findall(r"Total Cycles: +(\d+)", run_mca(mca, cpu, bodies, n * ITERATIONS)) for n in (1, 2))
    return [(int(more) - int(fewer)) / ITERATIONS for fewer, more in zip(short, long, strict=True)]


def port_cycles(mca: str, cpu: str, bodies: list[list[str]]) -> list[float]:
    """The cycles of the busiest group of ports, if each instruction went to the best one."""
    return [float(cycles) for cycles in re.findall(r"Block RThroughput: +([\d.]+)", run_mca(mca, cpu, bodies, 1))]


def operations_on_ports_0_and_5(mca: str, bodies: list[list[str]]) -> list[float]:
    """Of the 512-bit instructions, which on Intel's cores have no others."""
    report = run_mca(mca, "sapphirerapids", [[text for text in body if "%zmm" in text] for body in bodies], 1)
    rows = [row.replace("-", "0").split() for row in re.findall(r"per iteration:\n.*\n(.*)", report)]
    return [float(row[0]) + float(row[5]) for row in rows]


def find_tiles(folder: Path) -> dict[str, dict[tuple[int, int], Loop]]:
    """By family, then by rows and width."""
    families: dict[str, dict[tuple[int, int], Loop]] = defaultdict(dict)
    for path in sorted(folder.glob("*.o")):
        suffix = "_vnni" if path.name.startswith("integers_vnni") else ""
        for name, code in disassemble(path).items():
            if found := TILE.match(name):
                families[found[1] + suffix][int(found[2]), int(found[3])] = find_loops(code)[0]
    return families


def figures_for(mca: str, cpu: str, loops: list[Loop]) -> list[str]:
    """The last column does not depend on the model's order of issue, nor on its single port for Intel's FMA."""
    bodies, multiplies = [loop.instructions for loop in loops], [only_multiplies(loop) for loop in loops]
    cycles, bounds = simulated_cycles(mca, cpu, bodies), port_cycles(mca, cpu, multiplies)
    if cpu == "sapphirerapids":
        needed, used = (operations_on_ports_0_and_5(mca, code) for code in (multiplies, bodies))
    else:
        needed, used = bounds, port_cycles(mca, cpu, bodies)
    return [
        f"{taken:10.1f}{bound:7.1f}{bound / taken:7.0%}{useful / busy:7.0%}"
        for taken, bound, useful, busy in zip(cycles, bounds, needed, used, strict=True)
    ]


def print_table(mca: str, title: str, cpus: tuple[str, ...], loops: dict[str, Loop]) -> None:
    columns = [figures_for(mca, cpu, list(loops.values())) for cpu in cpus]
    print(f"\n{title:<24}" + "".join(f"{cpu:>31}" for cpu in cpus) + f"{'spills':>16}")
    print(f"{'tile':<24}" + f"{'cycles':>10}{'bound':>7}{'share':>7}{'ports':>7}" * len(cpus) + "   vector scalar")
    for (name, loop), *figures in zip(loops.items(), *columns, strict=True):
        print(f"{name:<24}{''.join(figures)}{loop.vector_spills():9}{loop.scalar_spills():7}")


def report_vectors(mca: str, folder: Path, every_shape: bool) -> int:
    """Returns the number of tiles that spill a vector."""
    tiles, shown = {}, {}
    for family, shapes in find_tiles(folder).items():
        largest = max(shapes, key=lambda shape: (shape[0] * shape[1], shape[0]))
        for shape, loop in sorted(shapes.items()):
            name = f"{family} {shape[0]}x{shape[1]}"
            tiles[name] = loop
            if every_shape or shape == largest:
                shown[name] = loop
    print_table(mca, folder.name, CPUS[folder.name], shown)
    spilling = [name for name, loop in tiles.items() if loop.vector_spills()]
    print(", ".join([f"{len(spilling)} of {len(tiles)} tiles spill a vector in their loop", *spilling]))
    return len(spilling)


def report_amx(folder: Path) -> int:
    """llvm-mca has no model of the tile unit. Returns the number of functions that load too many tiles."""
    print(f"\n{'amx: a step of 32 x 32':<32}{'multiplies':>11}{'tile loads':>11}{'loads each':>11}{'spills':>8}")
    faults = 0
    for name, code in disassemble(folder / "multiply.c.o").items():
        loops = [loop for loop in find_loops(code) if loop.count("^tdp") and not loop.count("^tilestored")]
        if not loops:
            continue
        most = max(loop.count("^tdp") for loop in loops)
        loop = max((loop for loop in loops if loop.count("^tdp") == most), key=lambda loop: loop.count("^tileload"))
        loads = loop.count("^tileload")
        print(f"{name:<32}{most:11}{loads:11}{loads / most:11.2f}{loop.vector_spills():8}")
        faults += loads > most
    print_amx_blocking()
    return faults


def print_amx_blocking() -> None:
    table = (Path(__file__).resolve().parents[1] / "kernels/amx/table.c").read_text()

    def field(name: str) -> int:
        factors = re.findall(rf"\.{name} = (.*),", table)[0].replace("IOP_PANEL_COLUMNS", "16").replace("INT64_C", "")
        return math.prod(int(factor.strip(" ()")) for factor in factors.split("*"))

    slice_bytes = field("slice_steps") * 64
    strip, rows, sums = (
        field("strip_columns") * slice_bytes,
        field("block_rows") * slice_bytes,
        field("block_elements") * 4,
    )
    print(f"A strip of b takes {strip >> 10} KiB of the first-level cache's 48.")
    print(f"A block's sums and two slices of a take {sums >> 10} + 2 x {rows >> 10} KiB of the second level's 2048.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", nargs="?", type=Path, default=Path("build/minimal"), help="an optimised build")
    parser.add_argument("--all", action="store_true", help="every shape of tile, not only each family's largest")
    options = parser.parse_args()
    mca = next(filter(None, (shutil.which(f"llvm-mca-{version}") for version in range(30, 18, -1))), None)
    if not mca:
        sys.exit("llvm-mca 19 or later is needed (Debian: llvm-19)")
    kernels = options.build / "CMakeFiles/inferop_kernels.dir/kernels"
    if not any(kernels.glob("avx512/*.o")):
        sys.exit(f"{options.build} has no AVX-512 objects: build it first")
    print("Estimates for one pass of each inner loop, with every operand in the first-level cache.")
    faults = sum(report_vectors(mca, kernels / name, options.all) for name in CPUS)
    faults += report_amx(kernels / "amx")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
