"""Marks in a text that ask for a silence, such as [pause 500ms]."""

import re

import regex

from talkport.errors import InputError

PAUSE_MARK = re.compile(r"\[ ?pause\b:? ?([^\]\n]{0,20})\]", re.IGNORECASE)
# Punctuation that follows a mark belongs to the words before it.
_CLOSERS = r"""(?:[\p{Terminal_Punctuation}\p{Pe}\p{Pf}\u2026]|["'](?!\w)){0,8}"""
_CLOSED_MARK = regex.compile(f" ?{PAUSE_MARK.pattern}({_CLOSERS})", regex.IGNORECASE)
_UNFINISHED = regex.compile(rf"(?r) ?\[[^\[\]\n]{{0,28}}(?:\]{_CLOSERS})?")
_DURATION = re.compile(r"(\d*[.,]?\d+) ?(ms|s|sec|seconds?)? ?", re.IGNORECASE)
_SHORTEST, _LONGEST = 0.001, 60  # seconds; 0 would stand for the usual pause


class PauseMarks:
    """Takes them out of a cleaned text, as it arrives."""

    def __init__(self) -> None:
        self._held, self._silence = "", 0.0  # the latter is the seconds since the last word

    def feed(self, fragment: str, *, last: bool = False) -> list[tuple[str, float | None]]:
        """Each stretch of text, and the seconds of the mark after it. The last has none."""
        text = self._held + fragment
        end = found.start() if not last and (found := _UNFINISHED.match(text)) else len(text)
        *pieces, rest = _CLOSED_MARK.split(text[:end])
        self._held, stretches = text[end:], list[tuple[str, float | None]]()
        for words, duration, closers in zip(pieces[0::3], pieces[1::3], pieces[2::3], strict=True):
            seconds = max(mark_seconds(duration), _SHORTEST)
            self._count(words, seconds)
            stretches.append((words + closers, seconds))
        self._count(rest, 0)
        return [*stretches, (rest, None)]

    def _count(self, words: str, seconds: float) -> None:
        self._silence = seconds + (0 if any(map(str.isalnum, words)) else self._silence)
        if self._silence > _LONGEST:
            raise InputError(f"Pause marks in a row may add up to {_LONGEST} s, but not more.")


def mark_seconds(duration: str) -> float:
    if not duration.strip():
        return 1.0
    if given := _DURATION.fullmatch(duration):
        unit = 1000 if (given[2] or "").lower() == "ms" else 1
        unit = 1 if re.fullmatch(r"[1-9]\d?[.,]\d{3}", given[1]) else unit  # 1,500ms is 1.5 s
        if (seconds := float(given[1].replace(",", ".")) / unit) <= _LONGEST:
            return seconds
    raise InputError(
        f"[pause {duration}] must be like [pause 2s] or [pause 500ms], up to {_LONGEST} s."
    )
