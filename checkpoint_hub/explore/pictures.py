"""Histograms and heat maps as SVG and PNG, with no plotting library."""

import struct
import zlib
from base64 import b64encode
from typing import NamedTuple

import numpy as np

from checkpoint_hub.explore.text import number
from checkpoint_hub.model.dtypes import Array

_SEQUENTIAL = ("101c45", "27509b", "2f9aa8", "8fd38a", "fdf3a7")
_DIVERGING = ("1f4e9e", "7fb0ee", "f4f4f2", "f3a867", "a8420f")
_NOT_FINITE, _BAR, _INK = (255, 0, 200), (76, 141, 234), (70, 76, 86)

#: Width, height, bits a channel, colour type, and three methods that are always 0.
_PNG_HEADER = struct.Struct(">IIBB3x")
_RGB = 2
_PANEL_HEIGHT, _PANEL_WIDTH, _MARGIN = 288, 384, 20
#: Enough of a font for numbers: five rows of three dots, an octal digit a row.
_GLYPHS = dict(
    zip(
        "0123456789.-+e",
        "75557 26227 71747 71317 55711 74717 74757 71122 75757 75717 00002 00700 02720 25743".split(),  # noqa: SIM905
        strict=True,
    )
)


class Colours(NamedTuple):
    """A grid in colour, and the scale to read it by."""

    pixels: Array
    low: float
    high: float
    stops: tuple[str, ...]


def _blend(positions: Array, stops: tuple[str, ...]) -> Array:
    channels = np.array([list(bytes.fromhex(stop)) for stop in stops]).T
    at = np.linspace(0, 1, len(stops))
    return np.stack([np.interp(positions, at, channel) for channel in channels], axis=-1).round().astype(np.uint8)


def coloured(cells: Array) -> Colours:
    finite = np.isfinite(cells)
    low, high = (float(cells[finite].min()), float(cells[finite].max())) if finite.any() else (0.0, 0.0)
    stops = _SEQUENTIAL
    if low < 0 < high:
        low, high, stops = min(low, -high), max(high, -low), _DIVERGING
    # In halves, since the range may be wider than a float.
    pixels = _blend((np.where(finite, cells, low) / 2 - low / 2) / (high / 2 - low / 2 or 1), stops)
    pixels[~finite] = _NOT_FINITE
    return Colours(pixels, low, high, stops)


def png(pixels: Array) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width, _ = pixels.shape
    # Each row starts with its filter, which is none.
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    parts = b"IHDR" + _PNG_HEADER.pack(width, height, 8, _RGB), b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def _heights(counts: Array, tallest: int) -> Array:
    """A bin with anything in it shows."""
    heights: Array = np.ceil(counts / counts.max() * tallest).astype(int)
    return heights


def histogram_svg(counts: Array, tallest: int, attributes: str = "") -> str:
    if not counts.size:
        return ""
    bars = "".join(
        f"M{at} {tallest}v-{height}h.9v{height}" for at, height in enumerate(_heights(counts, tallest)) if height
    )
    return (
        f'<svg viewBox="0 0 {counts.size} {tallest}" preserveAspectRatio="none" {attributes}><path d="{bars}"/></svg>'
    )


def heat_map_html(colours: Colours) -> str:
    gradient = ",".join(f"#{stop}" for stop in colours.stops)
    return (
        f'<img alt="heat map" src="data:image/png;base64,{b64encode(png(colours.pixels)).decode()}">'
        f'<small>{number(colours.low)}<span class=scale style="background:linear-gradient(90deg,{gradient})"></span>'
        f"{number(colours.high)}</small>"
    )


def _stretched(grid: Array, height: int, width: int) -> Array:
    stretched: Array = grid[np.arange(height) * len(grid) // height][:, np.arange(width) * grid.shape[1] // width]
    return stretched


def _lettering(value: float) -> Array:
    text = number(float(value))
    rows = np.array([[int(digit) for digit in _GLYPHS.get(char, "00000")] for char in text]).T
    dots = (rows[:, :, None] >> np.array([3, 2, 1, 0]) & 1).reshape(5, -1).astype(bool)
    return _stretched(dots, 10, dots.shape[1] * 2)


def _panel(picture: Array, scale: Array, low: float, high: float) -> Array:
    """A picture above its scale, which has a number at each end."""
    panel = np.full((_PANEL_HEIGHT + 28, _PANEL_WIDTH, 3), 255, np.uint8)
    panel[:_PANEL_HEIGHT] = _stretched(picture, _PANEL_HEIGHT, _PANEL_WIDTH)
    panel[_PANEL_HEIGHT + 4 :][: len(scale)] = scale
    left, right = _lettering(low), _lettering(high)
    panel[-10:, : left.shape[1]][left] = _INK
    panel[-10:, -right.shape[1] :][right] = _INK
    return np.pad(panel, ((_MARGIN, _MARGIN), (_MARGIN, _MARGIN), (0, 0)), constant_values=255)


def figure_png(counts: Array, edges: Array, cells: Array | None) -> bytes:
    """The histogram and the heat map, side by side."""
    bars = np.full((_PANEL_HEIGHT, counts.size or 1, 3), 255, np.uint8)
    if counts.size:
        bars[np.arange(_PANEL_HEIGHT, 0, -1)[:, None] <= _heights(counts, _PANEL_HEIGHT)] = _BAR
    panels = [_panel(bars, np.array([[_INK]]), *(edges[[0, -1]] if edges.size else (0, 0)))]
    if cells is not None and cells.size:
        pixels, low, high, stops = coloured(cells)
        panels.append(_panel(pixels, _blend(np.tile(np.linspace(0, 1, _PANEL_WIDTH), (8, 1)), stops), low, high))
    return png(np.hstack(panels))
