"""python -m benchmarks.chart: draws docs/images/performance.svg from the tables in docs/performance.md."""

import math
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
ROW, LABELS, DOUBLING, LEAST, MOST = 18, 470, 60, -2, 4


def ratios() -> list[tuple[str, float, float]]:
    """Each comparison with a peer that has a target: its title, the ratio and the target."""
    found, title = [], ""
    for line in (DOCS / "performance.md").read_text(encoding="utf-8").splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) == 8:
            title = cells[0] or title
            if cells[7].endswith(("met", "missed**")) and not cells[3].startswith(("our", "opening")):
                found.append(
                    (f"{title} · {cells[3]}".replace("`", ""), float(cells[6]), float(cells[7].partition(":")[0]))
                )
    return found


def position(ratio: float) -> float:
    return LABELS + DOUBLING * (min(max(math.log2(ratio), LEAST), MOST) - LEAST)


rows = ratios()
width, height = position(2**MOST) + 50, ROW * (len(rows) + 3)
parts = [
    f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" font-family="sans-serif" font-size="11">',
    '<rect width="100%" height="100%" fill="white"/>',
    f'<text x="{LABELS - 24}" y="{ROW}" text-anchor="end" font-weight="bold">times faster than the peer; the tick is the target</text>',
]
for power in range(LEAST, MOST + 1):
    x = position(2**power)
    parts.append(
        f'<path d="M{x} {ROW + 6}V{height - ROW}" stroke="#ddd"/><text x="{x}" y="{ROW}" text-anchor="middle">{2**power:g}</text>'
    )
for at, (title, ratio, target) in enumerate(rows, 2):
    y, (left, right) = ROW * at, sorted((position(1), position(ratio)))
    parts += [
        f'<text x="{LABELS - 8}" y="{y + 4}" text-anchor="end">{escape(title)}</text>',
        f'<rect x="{left:.1f}" y="{y - 5}" width="{right - left:.1f}" height="10" fill="{"#4c8bea" if ratio >= target else "#e69a3c"}"/>',
        f'<path d="M{position(target):.1f} {y - 7}v14" stroke="black"/>',
        f'<text x="{max(right, position(target)) + 5:.1f}" y="{y + 4}">{ratio:.2f}</text>',
    ]
(DOCS / "images/performance.svg").write_text("\n".join([*parts, "</svg>\n"]), encoding="utf-8")
