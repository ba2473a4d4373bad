"""Takes a chatbot's Markdown out of a text, as the text arrives.

A parser would have to wait for the end of a paragraph, to match each mark with its partner. Here a
mark is judged by its two neighbours, so that no more than a link is ever held back. An
entity is read here, so that its character is never taken for a mark.
"""

import html
import re
from html.entities import name2codepoint

_BREAK = "\n\n"
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|\Z)")
_FENCE = r"(?:`{3,}|~{3,}) ?[0-9A-Za-z+#.-]{0,20}[ \t]*"  # with the name of a language at most
# A line that says nothing: a rule, a heading's underline, a table's rule, or a code fence.
_SILENT = re.compile(rf"[\s>]*(?:(?:[-*_=:|][ \t]*){{3,}}|{_FENCE})")
_UNDECIDED = re.compile(rf"[\s\d.)>#+*_=:|`~•-]*|[\s>]*{_FENCE}")
_OPENING = re.compile(
    r"(?:[ \t]*>(?=[ >]|\Z))*[ \t]*"
    r"(?:(?P<heading>#{1,6} )|(?P<item>[-+*•] |(?=\d\d?[.)] ))|(?P<row>\|))?"
)
_LABEL = r"[^\[\]]{0,200}"
_TARGET = r"(?:[^()]|\([^()]{0,100}\)){0,500}"
_MARK = (
    r"\\(?P<escaped>[-+\\`*_\[\]#<>|~$&])"
    rf"|!?\[(?P<label>{_LABEL})\]\((?P<target>{_TARGET})\)"
    r"|&(?P<entity>#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6}|[0-9A-Za-z]{2,8});"
    r"|(?P<cell>\|)|`+|(?P<run>\*+|_+|~~+)"
)
_START_OF_MARK = (
    rf"!?\[{_LABEL}(?:\](?:\({_TARGET}(?:\([^()]{{0,100}})?)?)?"
    r"|&#?[0-9A-Za-z]{0,8}|[\\!]|\*+|_+|~+"
)
_ADDRESS = re.compile(r"""\s*+(?:<[^<>]*>|\S*+)\s*+(?:["'].*)?""")  # and not an aside
_MARKS = re.compile(_MARK)
_MARKS_SO_FAR = re.compile(rf"(?P<unfinished>{_START_OF_MARK})\Z|{_MARK}")


class MarkdownStripper:
    """Headings, list items and table rows become paragraphs. A link becomes its label."""

    def __init__(self) -> None:
        self._held, self._before = "", " "  # the latter is the character before what is held
        self._kind: str | None = None  # of the line that is under way, once that is known

    def feed(self, fragment: str, *, last: bool = False) -> str:
        """With `last`, nothing is held back."""
        *lines, rest = self._lines(self._held + fragment)
        self._held = ""
        return "".join(map(self._whole_line, lines)) + self._part(rest, ended=last)

    def _lines(self, text: str) -> list[str]:
        lines = _LINE.findall(text)[:-1]
        return lines if lines and lines[-1][-1] not in "\r\n" else [*lines, ""]

    def _whole_line(self, line: str) -> str:
        text = self._part(content := line.rstrip("\r\n"), ended=True)
        ending = _BREAK if self._kind in ("heading", "row") else line[len(content) :]
        self._kind, self._before = None, " "
        return text + ending

    def _part(self, text: str, *, ended: bool) -> str:
        if self._kind is not None:
            return self._inline(text, ended)
        if not (ended and text) and _UNDECIDED.fullmatch(text):
            self._held = text
            return ""
        if _SILENT.fullmatch(text):
            return _BREAK
        opening = _OPENING.match(text)
        assert opening
        self._kind = opening.lastgroup or ""
        return (_BREAK if self._kind else " " * bool(opening[0])) + self._inline(
            text[opening.end() :], ended
        )

    def _inline(self, text: str, ended: bool) -> str:
        before, self._held = self._before, ""

        def spoken(mark: re.Match[str]) -> str:
            match mark.lastgroup:
                case "unfinished":
                    self._held = mark[0]
                case "escaped":
                    return mark["escaped"]
                case "target":
                    if not _ADDRESS.fullmatch(mark["target"]):
                        return mark[0]
                    return MarkdownStripper().feed(mark["label"], last=True)
                case "entity":
                    name = mark["entity"]
                    known = name[0] == "#" or name == "apos" or name in name2codepoint
                    return html.unescape(mark[0]) if known else mark[0]
                case "cell":
                    return "," if self._kind == "row" else "|"
                case "run":
                    left = text[mark.start() - 1] if mark.start() else before
                    if not _is_emphasis(left, mark[0], text[mark.end() : mark.end() + 1] or " "):
                        return mark[0]
            return ""

        result = (_MARKS if ended else _MARKS_SO_FAR).sub(spoken, text)
        self._before = (before + text[: len(text) - len(self._held)])[-1]
        return result


def _is_emphasis(left: str, run: str, right: str) -> bool:
    """As opposed to 2 * 3, 2*3, 2**3 and snake_case."""
    sides = left + right
    if run[0] == "_":
        return not (sides.isspace() or sides.isalnum())
    inside_a_word = sides.isascii() and (sides.isalnum() if run == "*" else sides.isdigit())
    return not (sides.isspace() or inside_a_word)
