"""Turns text as people save it into text as a model should see it, whole or as it arrives.

Cleaned text has a line for each paragraph, and single spaces.
"""

import re
import unicodedata

# Such as [laugh], [in a whisper] or <|speaker:1|>, which a model may have as one token.
TAG = r"\[[^\W\d_][^\[\]\r\n]{0,40}\]|<[^<>\s]{1,40}>"
_TAG_SO_FAR = re.compile(r"\[[^\W\d_][^\[\]]{0,48}(?:\]|\Z)|<[^<>\s]{1,40}(?:>|\Z)")  # or wrapped
# Terminal codes, and control, zero-width and direction characters. A soft hyphen takes its wrap.
_UNSPOKEN = re.compile(
    r"\xad *(?:\r\n?|\n) *(?=[^\W_])|\x1b\[[0-?]*[@-~]|[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad"
    r"\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]"
)
_UNFINISHED_CODE = re.compile(r"(\x1b(\[[0-?]*)?|\xad {0,80}\r?\n? {0,80})\Z")
_LINE_END = re.compile(r"\r\n?|[\n\v\x85\u2028]")
_PARAGRAPH_END = re.compile(r"[\f\u2029]")
_WHITESPACE = re.compile(r"\s+")
_SPACES = re.compile(r"[^\S\r\n\v\f\x85\u2028\u2029]{2,}")  # within a line
_LONGEST_WORD = 1000  # characters that are held back, at most


def clean(text: str) -> str:
    """Hard-wrapped lines are joined. A blank line ends a paragraph."""
    text = _UNSPOKEN.sub("", text).strip()

    def separator(space: re.Match[str]) -> str:
        if _ends_paragraph(space[0]):
            return "\n"
        before, after = text[max(space.start() - 2, 0) : space.start()], text[space.end()]
        hyphenated = before[0].isalpha() and before[-1] == "-"
        joined = hyphenated or (_unspaced(before[-1]) and _unspaced(after))
        return "" if joined and _LINE_END.search(space[0]) else " "

    return _WHITESPACE.sub(separator, text)


class Cleaner:
    """Gives out fragments that join to `clean` of the whole, and that tokenise as the whole does.

    So it holds back whatever the next fragment could still change, such as an unfinished word.
    With `raw`, it does only that. With `by_sentence`, the pieces will be tokenised together.
    """

    def __init__(self, *, raw: bool, by_sentence: bool = False) -> None:
        self._raw, self._hasty = raw, by_sentence
        self._held = ""
        self._before = ""  # the last character that was given out

    def feed(self, fragment: str) -> str:
        only_longer = self._raw and self._held[-1:].isspace() and fragment.isspace()
        self._held += fragment
        if only_longer:  # and to scan it each time would take quadratic time
            return ""
        paragraphs = ""
        if not self._raw:
            code = _UNFINISHED_CODE.search(self._held)
            end = code.start() if code else len(self._held)
            self._held = _SPACES.sub(" ", _UNSPOKEN.sub("", self._held[:end])) + self._held[end:]
            paragraphs = self._release_paragraphs()
        held = self._held if self._raw else re.split("[\x1b\xad]", self._held)[0]
        in_tags = {i for tag in _TAG_SO_FAR.finditer(held) for i in range(*tag.span())[1:]}
        places = (i for i in range(len(held) - 1, 0, -1) if i not in in_tags)
        cut = next((i for i in places if self._settled(held[i - 1], held[i])), 0)
        return paragraphs + self._release(
            len(held.rstrip()) if len(held) - cut > _LONGEST_WORD else cut
        )

    def finish(self) -> str:
        return self._release(len(self._held))

    def _release_paragraphs(self) -> str:
        """Their last words must not wait for the next paragraph, which may be long in coming."""
        ends = [
            space.end() for space in _WHITESPACE.finditer(self._held) if _ends_paragraph(space[0])
        ]
        text = self._release(ends[-1]) if ends else ""
        if ends and self._before:
            text, self._before = f"{text}\n", ""
        return text

    def _settled(self, before: str, after: str) -> bool:
        if self._hasty and _unspaced(before) and before.isalpha():
            return True
        if not after.isspace():
            return before.isalnum() and after != "-" and unicodedata.category(after)[0] in "PS"
        if self._raw:  # the tokenizer joins a line end to the punctuation before it
            return before.isalnum() or (after == " " and not before.isspace())
        return not (before.isspace() or before == "-" or (_unspaced(before) and not self._hasty))

    def _release(self, count: int) -> str:
        text, self._held = self._held[:count], self._held[count:]
        if not self._raw:
            text = clean(self._before + text)[len(self._before) :]
            self._before = (self._before + text)[-1:]
        return text


def _ends_paragraph(space: str) -> bool:
    return len(_LINE_END.findall(space)) > 1 or bool(_PARAGRAPH_END.search(space))


def _unspaced(character: str) -> bool:
    """Chinese and Japanese are written, and so wrapped, without spaces. Korean is not."""
    wide = unicodedata.east_asian_width(character) in "WF"
    return wide and "HANGUL" not in unicodedata.name(character, "")
