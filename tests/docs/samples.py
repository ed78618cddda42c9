"""The code samples of a Markdown page."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^(?: *<!-- tested by (\S+) -->\n+)?( *)```(\w*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL)


@dataclass
class Sample:
    place: str
    language: str
    text: str
    tested_by: str | None


def samples_of(page: Path) -> list[Sample]:
    text = page.read_text(encoding="utf-8")
    return [
        Sample(f"{page.name}:{text.count(chr(10), 0, found.start(4))}", found[3], textwrap.dedent(found[4]), found[1])
        for found in FENCED.finditer(text)
    ]
