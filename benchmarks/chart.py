"""The README's chart: a panel of bars for each measure, where shorter is better."""

from collections.abc import Mapping
from html import escape

_LABELS, _PANEL, _ROW, _TOP = 150, 210, 26, 34  # pixels
_OURS, _THEIRS = "#1f6feb", "#9aa4b1"


def bar_chart(panels: Mapping[str, Mapping[str, float]]) -> str:
    """SVG. `panels` maps each title to every engine's value, and the first engine stands out."""
    engines = list(next(iter(panels.values())))
    width, height = _LABELS + _PANEL * len(panels), _TOP + _ROW * len(engines) + 6
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for row, name in enumerate(engines):
        parts.append(_text(8, _TOP + row * _ROW + 13, name))
    for column, (title, values) in enumerate(panels.items()):
        left, scale = _LABELS + column * _PANEL, (_PANEL - 60) / max(values.values())
        parts.append(_text(left, 20, title, 'font-weight="bold"'))
        for row, value in enumerate(values.values()):
            top, colour = _TOP + row * _ROW, _THEIRS if row else _OURS
            size = f'width="{value * scale:.0f}" height="18"'
            parts.append(f'<rect x="{left}" y="{top}" {size} fill="{colour}"/>')
            parts.append(_text(left + value * scale + 5, top + 13, f"{value:.2f}"))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="12">', *parts, "</svg>\n"])


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'
