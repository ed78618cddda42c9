"""Runs a dynamically linked, single-threaded x86-64 program in Bochs, on the ROM that firmware/ builds."""

import argparse
import os
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

# As in firmware/firmware.h.
PAGE, IMAGE_AT, HEADER_AT, RAM_END = 4096, 0xA00000, 0xA20000, 0x20000000
TRAP_FUNCTION, TRAP_CPUID, TRAP_XGETBV = range(3)
CYLINDER_BYTES = 16 * 63 * 512

# Bochs's model, and whether the firmware adds AMX, AVX512-BF16 and AVX-VNNI to it.
CPUS = {
    "skylake": ("corei7_skylake_x", False),
    "icelake": ("corei7_icelake_u", False),
    "sapphirerapids": ("tigerlake", True),
}

SETTINGS = """\
cpu: model={model}, ips=4000000, reset_on_triple_fault=0
memory: guest={megabytes}, host={megabytes}
romimage: file=firmware.bin
vgaromimage: file=$BXSHARE/VGABIOS-lgpl-latest
ata0-master: type=disk, path=image, mode=flat
boot: disk
display_library: term
parport1: enabled=1, file=output
plugin_ctrl: speaker=0, gameport=0
sound: driver=dummy
clock: sync=none
panic: action=fatal
log: -
"""


@dataclass
class Outcome:
    status: int
    output: str  # standard output and error together
    kernels: set[str]  # the iop_uk_* functions that ran


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def segments(elf: bytes) -> Iterator[tuple[int, int, int, int]]:
    """The offset, address, size in the file and size in memory of what is loaded."""
    (table,), (size, count) = struct.unpack_from("<Q", elf, 32), struct.unpack_from("<HH", elf, 54)
    for index in range(count):
        kind, _, offset, address, _, stored, whole = struct.unpack_from("<IIQQQQQ", elf, table + index * size)
        if kind == 1:
            yield offset, address, stored, whole


def find_traps(program: Path, extended: bool) -> Iterator[tuple[int, int, str]]:
    """The kind, offset in the file and name of each."""
    text = output_of("objdump", "--disassemble", "--no-show-raw-insn", program)
    functions = re.findall(r"^([0-9a-f]+) <(iop_uk_\w+)>:$", text, re.M)
    found = [(TRAP_FUNCTION, address, name) for address, name in functions]
    if extended:
        for address, name in re.findall(r"^ +([0-9a-f]+):\t(cpuid|xgetbv) *$", text, re.M):
            found.append((TRAP_CPUID if name == "cpuid" else TRAP_XGETBV, address, name))
    for offset, start, stored, _ in segments(program.read_bytes()):
        for kind, address, name in found:
            if 0 <= int(address, 16) - start < stored:
                yield kind, int(address, 16) - start + offset, name


class Image:
    """The guest's memory from IMAGE_AT: the start of the stack, the header, and then whatever is added."""

    def __init__(self) -> None:
        self.memory = bytearray(HEADER_AT + PAGE - IMAGE_AT)

    def add(self, data: bytes, alignment: int = 8) -> int:
        self.memory += bytes(-len(self.memory) % alignment) + data
        return IMAGE_AT + len(self.memory) - len(data)

    def add_text(self, text: str | Path) -> int:
        return self.add(os.fsencode(text) + b"\0")

    def put(self, address: int, data: bytes) -> None:
        self.memory[address - IMAGE_AT : address - IMAGE_AT + len(data)] = data

    def load(self, elf: bytes) -> int:
        """Returns the entry point."""
        base = self.add(bytes(max(address + whole for _, address, _, whole in segments(elf))), PAGE)
        for offset, address, stored, _ in segments(elf):
            self.put(base + address, elf[offset : offset + stored])
        self.add(b"", PAGE)
        return base + int(struct.unpack_from("<Q", elf, 24)[0])


def words(values: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def make_image(command: Sequence[str], extended: bool, tile_error: int) -> bytes:
    """The dynamic loader is what starts. It finds the program, its libraries and the files that the arguments name."""
    program, libraries = Path(command[0]).resolve(), output_of("ldd", command[0])
    (loader,) = re.findall(r"^\s*(/\S+) \(", libraries, re.M)
    files = {str(program): program} | {argument: Path(argument) for argument in command[1:] if os.path.isfile(argument)}
    files |= {f"/lib/{name}": Path(path) for name, path in re.findall(r"(\S+) => (.+) \(0x", libraries)}

    image = Image()
    entry = image.load(Path(loader).read_bytes())
    file_table, trap_table = [], []
    for name, path in files.items():
        file_table += [image.add_text(name), image.add(path.read_bytes()), path.stat().st_size]
    for kind, offset, name in find_traps(program, extended):
        trap_table += [kind, offset, image.add_text(name), 0]
    tables = [image.add(words(file_table)), len(files), image.add(words(trap_table)), len(trap_table) // 4]

    arguments = [loader, "--library-path", "/lib", str(program), *command[1:]]
    variables = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("IOP_")]
    at_page_size, at_random = 6, 25
    stack = [len(arguments), *map(image.add_text, arguments), 0, *map(image.add_text, variables), 0]
    stack += [at_page_size, PAGE, at_random, image.add(bytes(range(16))), 0, 0]
    image.put(IMAGE_AT, words(stack))
    image.put(HEADER_AT, words([entry, image.add(b"", PAGE), extended, tile_error, *tables]))
    return bytes(image.memory + bytes(-len(image.memory) % CYLINDER_BYTES))


def run(firmware: Path, cpu: str, command: Sequence[str], tile_error: int = 0, timeout: float = 3000) -> Outcome:
    model, extended = CPUS[cpu]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "firmware.bin").write_bytes(firmware.read_bytes())
        (folder / "image").write_bytes(make_image(command, extended, tile_error))
        (folder / "settings").write_text(SETTINGS.format(model=model, megabytes=RAM_END >> 20))
        (folder / "debugger").write_text("continue\n")
        (folder / "output").touch()
        # Debian's `bochs` is a wrapper, whose child would outlive a timeout.
        bochs = subprocess.run(
            ["bochs-bin", "-q", "-f", "settings", "-rc", "debugger"],
            cwd=folder,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
        output = (folder / "output").read_text(errors="replace")
    ending = re.search(r"\nfirmware: exit (0x\w+)\n\Z", output)
    if not ending:
        return Outcome(125, f"{output}\nBochs stopped early:\n{bochs.stderr[-3000:].decode(errors='replace')}", set())
    report = re.compile(r"firmware: ran (\w+)\n")
    return Outcome(int(ending[1], 16), report.sub("", output[: ending.start()]), set(report.findall(output)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("firmware", type=Path)
    parser.add_argument("cpu", choices=CPUS)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="it can read only the files that it names")
    options = parser.parse_args()
    if not options.command:
        parser.error("the command is missing")
    outcome = run(options.firmware, options.cpu, options.command)
    print(outcome.output, "kernels that ran: " + " ".join(sorted(outcome.kernels)), sep="\n")
    return outcome.status


if __name__ == "__main__":
    sys.exit(main())
