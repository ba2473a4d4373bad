"""A sweep's curve as SVG: latency, on a logarithmic axis, against live streams."""

import math
from html import escape

from talkport.cli.load_test.results import Goal, Results

_WIDTH, _HEIGHT = 720, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 690, 70, 350  # of the plot
_LABEL_GAP = 30  # the least between two numbers on the axis of streams
_BLUE, _GREY, _RED, _RULE = "#1f6feb", "#6e7781", "#cf222e", "#e1e4e8"
_CROSS = "\N{MULTIPLICATION SIGN}"


def draw(results: Results, goal: Goal) -> str:
    levels, rank = {level.streams or 0: level for level in results.levels}, f"p{goal.percentile}"
    heard = {count: level for count, level in levels.items() if level.first_audio_ms}
    curves = {
        ("first audio", _GREY): {n: level.first_audio_ms[rank] for n, level in heard.items()},
        ("gapless start", _BLUE): {n: level.gapless_start_ms[rank] for n, level in heard.items()},
    }
    times = [goal.latency_ms, *(ms for curve in curves.values() for ms in curve.values())]
    low, high = math.floor(math.log10(min(times))), math.floor(math.log10(max(times))) + 1

    def x(streams: int) -> float:
        return _LEFT + (_RIGHT - _LEFT) * streams / max(levels)

    def y(ms: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (math.log10(ms) - low) / (high - low)

    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>']
    parts.append(_text(_LEFT, 24, results.verdict, 'font-weight="bold"'))
    for ms in (10.0**power for power in range(low, high + 1)):
        parts.append(_line([(_LEFT, y(ms)), (_RIGHT, y(ms))], _RULE))
        parts.append(_text(_LEFT - 8, y(ms) + 4, f"{ms / 1000:g} s", 'text-anchor="end"'))
    labelled: list[int] = []
    for count in sorted(levels, key=lambda count: abs(count - results.most_streams)):
        parts.append(_line([(x(count), _TOP), (x(count), _BOTTOM)], _RULE))
        if all(abs(x(count) - x(other)) >= _LABEL_GAP for other in labelled):
            labelled.append(count)
            parts.append(_text(x(count), _BOTTOM + 18, str(count), 'text-anchor="middle"'))
        if not levels[count].kept:  # also by refusals, which no latency shows
            parts.append(_text(x(count), _TOP - 3, _CROSS, f'text-anchor="middle" fill="{_RED}"'))
    parts.append(_text((_LEFT + _RIGHT) / 2, _HEIGHT - 12, "Live streams", 'text-anchor="middle"'))
    limit = y(goal.latency_ms)
    parts.append(_line([(_LEFT, limit), (_RIGHT, limit)], _RED, 'stroke-dasharray="5 4"'))
    for column, ((name, colour), curve) in enumerate(curves.items()):
        points = [(x(count), y(ms)) for count, ms in curve.items()]
        parts.append(_line(points, colour, 'stroke-width="2"'))
        parts += [f'<circle cx="{a:.1f}" cy="{b:.1f}" r="3" fill="{colour}"/>' for a, b in points]
        parts.append(_text(_LEFT + 150 * column, 46, f"● {name}, {rank}", f'fill="{colour}"'))
    parts.append(_text(_LEFT + 320, 46, f"- - the goal, {_CROSS} missed", f'fill="{_RED}"'))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}"'
    return "\n".join([f'{opening} font-family="sans-serif" font-size="13">', *parts, "</svg>\n"])


def _line(points: list[tuple[float, float]], colour: str, style: str = "") -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def _text(x: float, y: float, words: str, style: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'
