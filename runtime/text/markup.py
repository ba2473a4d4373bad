"""Takes SSML, HTML, LaTeX and struck words out of a chatbot's text, as the text arrives.

Markdown goes in and comes out. Every mark has a longest length, and only what could still become
one is held back. Whatever is not a whole mark stays as it was typed.
"""

import re
from collections.abc import Callable

import regex

from talkport.runtime.text.formulas import read_formula
from talkport.runtime.text.reasoning import ReasoningFilter

# What stands for each element's tags.
_ELEMENTS = {
    name: gap
    for gap, names in {
        "\n\n": "p div ul ol li h1 h2 h3 h4 h5 h6 hr table tr blockquote pre details summary",
        " ": "speak voice break s audio br td th sub sup img answer think",
        "": "prosody emphasis say-as phoneme lang mark bookmark w token "
        "a b i u em strong span code kbd small font thead tbody",
    }.items()
    for name in names.split()
}
_NAME = "|".join([*_ELEMENTS, "(?:amazon|google|mstts):[a-z-]{1,20}"])
# Each has a value, so that `a<b and c>d` is no tag.
_ATTRIBUTES = (
    r"""(?:\s{1,40}(?:alt="(?P<alt>[^"<>]{0,500})"|[\w:-]{1,40} ?= ?"""
    r"""(?:"[^"<>]{0,500}"|'[^'<>]{0,500}'|[\w.%+-]{1,40}))){0,12}+\s{0,40}"""
)
# A price is soon followed by a word, which a formula has only as a command or in braces.
_MATH = (
    r"(?:\\[A-Za-z]{1,20}+|\\.|\{[^{}$]{0,60}\}|[^\p{L}$\\`]"
    r"|(?:(?<![0-9] )[A-Za-z]{1,3}+|[A-Za-z])(?![A-Za-z])){1,300}+"
)
_MARK = regex.compile(
    r"(?P<fence>`{3,20})|(?P<kept>\\[\\`$<~]|`[^`\r\n]{1,80}`)"
    r"|(?<![\d~])(?:(?<!\p{L})|(?=~~\d))~~(?!\s)(?P<deleted>[^~\r\n]{1,200})(?<!\s)~~"
    r"|<del>(?P<deleted>[^<]{0,200})</del>|<sup><a [^<>]{0,200}>(?P<note>[^<]{0,10})</a></sup>"
    r"|<\?xml [^<>]{0,80}>|<!--(?P<comment>(?:[^-]|-[^-]){0,500})-->"
    r"|<sup>(?P<raised>[-+\u2212]?[0-9.,]{1,10}|[b-df-np-z])</sup>"
    r"|<sup>(?P<ending>\p{L}{1,4})</sup>"
    r"""|<sub alias=["'](?P<alias>[^"<>]{0,200})["']>[^<]{0,200}</sub>"""
    rf"|</?(?P<element>{_NAME}){_ATTRIBUTES}/?>"
    r"|\\(?:\(|\[(?!\p{L}{2}))(?P<formula>(?:[^\\]|\\[^()\[\]]){1,500}+)\\[)\]]"
    rf"|(?<![$0-9A-Za-z])(?:\$\$(?P<display>{_MATH})\$\$"
    rf"|\$(?!\s)(?P<inline>{_MATH})(?<!\s|US|/R)\$)(?![$0-9])"
)
_START = re.compile(r"[\\`~<$]")
_MARKDOWN = re.compile(r"[-+`*_\[\]#>|~]")


def read_mark(mark: regex.Match[str]) -> str:
    if mark["element"]:
        return f" {mark['alt']} " if mark["alt"] else _ELEMENTS.get(mark["element"], " ")
    if formula := mark["formula"] or mark["display"] or mark["inline"]:
        return _MARKDOWN.sub(r"\\\g<0>", read_formula(formula))
    return f"^{mark['raised']}" if mark["raised"] else mark["ending"] or mark["alias"] or ""


class MarkupStripper:
    """Code stays, and so does what `is_tag` of the speech model. `read` rewrites other marks."""

    def __init__(
        self,
        is_tag: Callable[[str], bool] = lambda _: False,
        read: Callable[[regex.Match[str]], str] = read_mark,
    ) -> None:
        self._is_tag, self._read, self._in_code = is_tag, read, False
        self._held = " "  # after the character before it

    def feed(self, fragment: str, *, last: bool = False) -> str:
        """With `last`, nothing is held back."""
        text, said = self._held + fragment, list[str]()
        place, end = 1, len(text)
        for start in (found.start() for found in _START.finditer(text, 1)):
            if start < place:
                continue
            if not last and _MARK.fullmatch(text, start, partial=True):
                end = start
                break
            if mark := _MARK.match(text, start):
                said += text[place:start], self._spoken(mark)
                place = mark.end()
        self._held = text[end - 1 :]
        return "".join(said) + text[place:end]

    def _spoken(self, mark: regex.Match[str]) -> str:
        self._in_code ^= bool(mark["fence"])
        if self._in_code or mark["fence"] or mark["kept"]:
            return mark[0]
        return mark[0] if mark["element"] and self._is_tag(mark[0]) else self._read(mark)


def without_markup(text: str) -> str:
    """Of a whole text for no model in particular, and without its reasoning too."""
    return MarkupStripper().feed(ReasoningFilter().feed(text, last=True), last=True)
