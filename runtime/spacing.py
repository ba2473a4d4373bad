"""Where words part, also in Chinese and Japanese, which are written without spaces."""

import regex

_UNSPACED = r"\p{Script_Extensions=Han}\p{Script_Extensions=Hira}\p{Script_Extensions=Kana}"
_WORD = regex.compile(
    rf"\s*(?:[\p{{Ps}}\p{{Pi}}]*[{_UNSPACED}][^\w\s\p{{Ps}}\p{{Pi}}]*|\S[^\s{_UNSPACED}]*)"
)
_UNSPACED_END = regex.compile(rf"[{_UNSPACED}\uff01-\uff60]\p{{P}}*\Z", regex.REVERSE)


def words(text: str) -> list[str]:
    """Each with the space before it. A character of Chinese or Japanese counts as one."""
    return list(_WORD.findall(text))


def space_after(text: str) -> str:
    """What goes between it and the next sentence."""
    return " " if text and not _UNSPACED_END.match(text) else ""
