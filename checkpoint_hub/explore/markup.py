"""The HTML that every view shares. Text from a file gets into it through `escaped` only."""

import html
import re

from checkpoint_hub.explore.text import shortened
from checkpoint_hub.model.text import printable

# Text takes the page's colour and fills are translucent, so any theme works without being detected.
_STYLE = """
& {--line:#8884; --soft:#8882; --dim:color-mix(in srgb,currentColor 68%,transparent); --blue:#4c8dea;
   --mono:ui-monospace,SFMono-Regular,Menlo,Consolas,"DejaVu Sans Mono",monospace;
   font:13px/1.5 system-ui,-apple-system,"Segoe UI",sans-serif; font-variant-numeric:tabular-nums; text-align:left;
   box-sizing:border-box; max-width:980px; overflow-x:auto; padding:12px 16px; border:1px solid var(--line);
   border-radius:10px}
& header {font-size:15px; font-weight:600; overflow-wrap:anywhere}
& .facts {display:flex; flex-wrap:wrap; gap:4px 6px; margin:6px 0 8px}
& .facts span, & mark {padding:1px 8px; border-radius:9px; background:var(--soft); color:inherit}
& mark {font:11px/1.5 system-ui,sans-serif; padding:0 6px; margin-left:6px; background:#4c8dea38}
& mark.tie {background:#a371f745}
& mark.quant {background:#e8a13a45}
& mark.bad {background:#f0484855; font-weight:600}
& td mark {margin:0 4px 0 0; white-space:nowrap}
& small {font-size:12px; color:var(--dim)}
& summary {cursor:pointer; list-style:none; display:block}
& summary::-webkit-details-marker {display:none}
& summary>:first-child::before {content:""; display:inline-block; margin:0 5px 0 -12px; border:4px solid transparent;
   border-left:6px solid var(--dim); border-right:0; width:1px}
& [open]>summary>:first-child::before {transform:rotate(90deg)}
& section {margin-top:6px; padding-top:5px; border-top:1px solid var(--line)}
& section>details>summary {padding-left:14px}
& .tree {min-width:680px}
& .row {display:grid; grid-template-columns:minmax(130px,1fr) minmax(0,230px) 64px 64px 90px; gap:0 10px;
   align-items:center; padding:1px 4px 1px 14px; border-radius:5px}
& .row:hover, & tbody tr:hover {background:var(--soft)}
& .row>* {text-align:right; font-weight:400; font-style:normal}
& .row>:nth-child(-n+2) {text-align:left; overflow-wrap:anywhere}
& .row>b {font:12.5px/1.6 var(--mono)}
& .row>strong {font-weight:600}
& .row>i {font:12px/1.6 var(--mono); color:var(--dim)}
& details>details, & details>div.row {margin-left:14px}
& .bar {display:block; min-width:90px; height:7px; border-radius:4px;
   background:linear-gradient(90deg,var(--blue) var(--w),var(--soft) var(--w))}
& .aside {--blue:#2fae8f}
& table {border-collapse:collapse; border:0; margin:2px 0 2px 6px; table-layout:auto; color:inherit; font-size:12px}
& table tr:nth-child(n) {background:none; border:0}
& table tr>:nth-child(n) {padding:1px 8px; border:0; text-align:left; vertical-align:middle; max-width:none}
& th {font-weight:400; color:var(--dim); white-space:nowrap}
& td {font-family:var(--mono); white-space:pre-wrap; overflow-wrap:break-word}
& table tr>.right:nth-child(n) {text-align:right; white-space:nowrap}
& svg {display:block; fill:var(--blue)}
& .figures {display:flex; flex-wrap:wrap; gap:12px 28px; margin-top:10px}
& figure {margin:0; flex:1 1 300px; max-width:460px}
& figure>svg, & figure>img {display:block; width:100%; height:190px; margin:0; image-rendering:pixelated}
& figure>small {display:flex; justify-content:space-between; align-items:center; gap:8px; margin:3px 0}
& .scale {flex:1; height:7px; border-radius:4px}
"""
_CSS = re.sub(r"\s*\n\s*|(?<=;) | (?={)", "", _STYLE).replace("&", ".ckpt-hub")


class Drawn(str):
    """A cell that is this text in a terminal, and `html` in a page."""

    html: str

    def __new__(cls, text: str, markup: str) -> Drawn:
        drawn = super().__new__(cls, text)
        drawn.html = markup
        return drawn


def escaped(value: object, most: int = 200) -> str:
    return html.escape(shortened(printable(shortened(value, most)), most))


def mark(text: str, style: str = "") -> str:
    return f"<mark class={style}>{escaped(text)}</mark>" if style else f"<mark>{escaped(text)}</mark>"


def size_bar(fraction: float) -> str:
    return f'<span class=bar style="--w:{max(fraction * 100, 1.5) if fraction else 0:.3g}%"></span>'


def card(title: str, facts: list[str], body: str) -> str:
    chips = "".join(f"<span>{escaped(fact)}</span>" for fact in facts)
    # The last two classes keep Jupyter from typesetting what stands between dollar signs.
    return (
        f'<div class="ckpt-hub tex2jax_ignore mathjax_ignore"><style>{_CSS}</style>'
        f"<header>{escaped(title, 400)}</header><div class=facts>{chips}</div>{body}</div>"
    )


def page(title: str, body: str) -> str:
    """A whole document, which forbids itself scripts and requests."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">"
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f'<meta name="color-scheme" content="light dark"><title>{escaped(title)}</title>'
        f'<body style="max-width:980px;margin:16px auto;padding:0 16px">{body}</body></html>\n'
    )
