"""Each row's ratio as a bar on a logarithmic axis, beside its goal; a panel for each thread count."""

import math
from html import escape

from .report import on_threads, ratio_text
from .results import Row, Run

NAMES_WIDTH, AXIS_WIDTH, PANEL_WIDTH = 250, 240, 360
TOP, LINE = 76, 15
TICKS = (0.5, 1, 2, 4, 8)
COLOURS = {"met": "#1b7f5c", "at limit": "#3b78c2", "missed": "#d9822b", "FAILED": "#c22f2f"}


def text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(content)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def offset(ratio: float) -> float:
    """A bar stops at the axis's end; its label gives the figure."""
    return AXIS_WIDTH * min(max(math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0]), 0), 1)


def bar(row: Row, left: float, y: float) -> list[str]:
    if row.ratio is None or not row.fastest_peer:
        return [text(left + offset(1) + 4, y + 11, row.verdict)]
    start, end = sorted((offset(1), offset(row.ratio)))
    return [
        box(left + start, y + 3, max(end - start, 1), LINE - 5, COLOURS[row.verdict]),
        box(left + offset(row.goal) - 1, y + 1, 2, LINE - 1, "#000"),
        text(left + max(end, offset(row.goal)) + 5, y + 11, f"{ratio_text(row)} {row.fastest_peer.side}"),
    ]


def panel(run: Run, names: list[str], threads: int, left: float) -> list[str]:
    shapes = [text(left + AXIS_WIDTH / 2, TOP - 20, on_threads(threads), "middle")]
    for tick in TICKS:
        shapes.append(box(left + offset(tick), TOP, 1, LINE * len(names), "#888" if tick == 1 else "#ddd"))
        shapes.append(text(left + offset(tick), TOP - 5, f"{tick:g}", "middle"))
    for place, name in enumerate(names):
        if row := run.find(name, threads):
            shapes += bar(row, left, TOP + place * LINE)
    return shapes


def draw(run: Run) -> str:
    names, counts = list(dict.fromkeys(row.name for row in run.rows)), sorted({row.threads for row in run.rows})
    width, height = NAMES_WIDTH + PANEL_WIDTH * max(len(counts), 1), TOP + LINE * len(names) + 10
    shapes = [box(0, 0, width, height, "#fff"), text(8, 16, f"The fastest peer's time over inferop's. {run.machine}")]
    for place, (label, colour) in enumerate([*COLOURS.items(), ("goal", "#000")]):
        shapes += [box(8 + 80 * place, 26, 2 if label == "goal" else 10, 10, colour), text(22 + 80 * place, 35, label)]
    shapes += [text(NAMES_WIDTH - 10, TOP + place * LINE + 11, name, "end") for place, name in enumerate(names)]
    for place, threads in enumerate(counts):
        shapes += panel(run, names, threads, NAMES_WIDTH + place * PANEL_WIDTH)
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" fill="#222">'
    return "\n".join([opening, *shapes, "</svg>\n"])
