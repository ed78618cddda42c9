"""Runs each Python sample of the manual by itself, in a folder that links the repository's tests/."""

import re

import pytest

from .cases import ROOT

SAMPLES = {
    f"{page.name}:{text.count(chr(10), 0, match.start()) + 1}": match[1]
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for text in [page.read_text()]
    for match in re.finditer(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
}


def test_there_are_samples():
    assert any(place.startswith("python.md") for place in SAMPLES)


@pytest.mark.parametrize("place", SAMPLES)
def test_sample(place, tmp_path, monkeypatch):
    if re.search(r"\b(torch|transformers|compat)\b", SAMPLES[place]):
        pytest.importorskip("torch")
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    monkeypatch.chdir(tmp_path)
    exec(compile(SAMPLES[place], place, "exec"), {"__name__": "__main__"})
