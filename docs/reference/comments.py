"""Doxygen's input filter: prints a header with its plain comments marked as documentation."""

import re
import sys
from pathlib import Path

COMMENT = re.compile(r"^([^\n]*?)/\*(.*?)\*/", re.MULTILINE | re.DOTALL)


def as_doxygen(paragraph: str) -> str:
    """Keeps the layout of a list, a table or a formula, and escapes anything else."""
    if re.search(r"\n  |\n.*\S   |\S   .*\n", paragraph):
        return f"@verbatim\n{paragraph}\n@endverbatim "
    return re.sub(r'([\\@&$#<>%"])', r"\\\1", paragraph)


def mark(comment: re.Match[str]) -> str:
    code, paragraphs = comment[1], re.split(r"\n *\n", re.sub(r"\n *\*", "\n", comment[2]))
    text = "\n\n".join(map(as_doxygen, paragraphs))
    brief = "" if text.startswith("@verbatim") else "@brief"
    if comment.start() == 0:
        return f"/** @file\n{brief}{text}*/"
    return f"{code}/**{'<' if code.strip() else ''} {brief}{text}*/"


if __name__ == "__main__":
    print(COMMENT.sub(mark, Path(sys.argv[1]).read_text(encoding="utf-8")), end="")
