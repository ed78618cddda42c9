"""The headers' offsets, sizes and constants against layouts.txt. INFEROP_UPDATE=1 adds new ones, and changes none."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADERS = sorted((HERE.parents[1] / "include" / "inferop").glob("*.h"))
FROZEN = HERE / "layouts.txt"
STRUCT = re.compile(r"struct (iop_\w+) \{(.*?)\}", re.S)
FIELD = re.compile(r"\(\*(\w+)\)|(\w+)(?:\[\w+\])?$")
CONSTANT = re.compile(r"\b(IOP_\w+) = \d|#define (IOP_(?!VERSION_)\w+) \d")


def expressions(text):
    """Each fact's name, and the C that gives it."""
    for struct, body in STRUCT.findall(text):
        if "struct_size" not in body:
            yield f"{struct} size", f"sizeof({struct})"
        for declaration in body.split(";")[:-1]:
            field = "".join(FIELD.search(declaration.strip()).groups(""))
            yield f"{struct}.{field} offset", f"offsetof({struct}, {field})"
            yield f"{struct}.{field} size", f"sizeof((({struct} *)0)->{field})"
    for names in CONSTANT.findall(text):
        yield "".join(names), "".join(names)


def measure():
    text = re.sub(r"/\*.*?\*/", "", "".join(header.read_text() for header in HEADERS), flags=re.S)
    includes = "".join(f'#include "{header}"\n' for header in HEADERS)
    prints = "".join(f'printf("{name} %lld\\n", (long long)({value}));\n' for name, value in expressions(text))
    with tempfile.TemporaryDirectory() as folder:
        source = f"{includes}#include <stdio.h>\nint main(void) {{\n{prints}}}\n"
        subprocess.run([os.environ["CC"], "-x", "c", "-", "-o", f"{folder}/a"], input=source, text=True, check=True)
        return subprocess.run([f"{folder}/a"], capture_output=True, text=True, check=True).stdout.splitlines()


class Layouts(unittest.TestCase):
    def test_nothing_has_moved_and_everything_is_listed(self):
        found, frozen = measure(), FROZEN.read_text().splitlines()
        self.assertEqual([line for line in frozen if line not in found], [], "programs depend on these")
        if os.environ.get("INFEROP_UPDATE") == "1":
            FROZEN.write_text("\n".join(found) + "\n")
        else:
            self.assertEqual([line for line in found if line not in frozen], [], "list these with INFEROP_UPDATE=1")


if __name__ == "__main__":
    unittest.main()
