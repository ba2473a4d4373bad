"""Turns a Markdown document into HTML, and takes as markup only what its writer meant as such."""

import collections
import html
import itertools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from talkport.cli.books.asides import without_chat_markup
from talkport.cli.books.book import Omissions
from talkport.cli.books.roles import BLOCKS, names
from talkport.console import require
from talkport.errors import InputError

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_MOST_MARKS, _DEEPEST = 400_000, 100  # a list's level takes two of the latter
_MARK = re.compile(r"[\n*_\[<>|`]|[-+] |\d[.)] ")
# While it is parsed, a character that is text has a noncharacter in its place.
_STAND_INS = {"<": "\ufde0", "*": "\ufde1", ":": "\ufde2", "~": "\ufde3"}
_RESTORED = str.maketrans({stand_in: html.escape(c) for c, stand_in in _STAND_INS.items()})
_PRODUCT = re.compile(
    r"(?:(?<=[0-9)])|(?<=\b[A-Za-z]))\*{1,2}(?=[0-9(]|[A-Za-z]\b)"  # 5*2, x**2 or (a+b)*c
)
_STRUCK_OR_RANGE = re.compile(r"(?<![\d~])~~[^~]{1,200}~~|(?<=\d)(~~)(?=\d)")  # as in 3~~5 days
# By the parser's rules, marks do not close between punctuation and a letter, as in **Note:**go.
_STILL_STRONG = re.compile(r"\*\*(?!\s)([^*]{1,500})(?<!\s)\*\*")
_AFTER_NAME = re.compile(  # "[Anna]: Yes." defines no link, as its target is no address
    r"(?<=\]):(?!\s{0,9}(?:<|\.{0,2}/|#(?!\d)|\S{0,200}(?:://|\w\.[a-z]{2})))"
)
_ANGLE = re.compile(
    r"\\.|`[^`\n]+`|\]\(<|\]: *<|<[^\s<>]{1,200}[:@][^\s<>]+>"  # these are the parser's to judge
    r"|(?P<tag><(?P<end>/)?(?P<name>[A-Za-z][\w:-]*+)"
    r"""(?P<attributes>(?:\s+(?:[\w:.-]+\s*=\s*(?:"[^"<]*"|'[^'<]*'|[^\s"'<>]+)|hidden|open"""
    r"|controls))*+)\s*(?P<empty>/)?>)|(?P<other><)"
)
# Anything else between angle brackets is text, as in "Dear <name>", unless it has attributes.
_INLINE = names(
    "a abbr b cite code del em font i ins kbd mark q rp rt ruby s small span strike strong sub sup "
    "u math mfrac mi mn mo mroot mrow msqrt msub msup mtext"
)
_MAY_BE_OPEN = (BLOCKS - {"nav", "text"}) | names("br img tbody td th thead wbr")
_AT_LINE_START = names("nav script style svg")
_FRONT_MATTER = re.compile(
    r"\A(?:---|\+\+\+) *\n(?=(?:#.*\n)*\w[\w -]*[:=])((?:.*\n){1,100}?)(?:---|\+\+\+|\.\.\.) *\n"
)
_FIELD = re.compile(r"^(\w+) *[:=] *[\"']?(.*?)[\"']? *$", re.MULTILINE)
_FOOTNOTE = re.compile(r"^\[\^[\w-]+\]:(.*(?:\n[^\W\d].*|\n+(?:    |\t).*)*)", re.MULTILINE)
_FOOTNOTE_MARK = re.compile(r"\[\^[\w-]+\]")
# A heading's id, a task's box, and the kind of a quoted note.
_EXTENSIONS = re.compile(r"\{#[\w-]+\}$|^\[[ xX]\] |^\[![A-Z]+\]")


def render_markdown(text: str, omissions: Omissions) -> tuple[str, dict[str, str]]:
    """Also the fields of its front matter."""
    require("markdown_it", "Reading Markdown")
    from markdown_it import MarkdownIt

    if next(itertools.islice(_MARK.finditer(text), _MOST_MARKS, None), None):
        raise InputError(f"it has over {_MOST_MARKS:,} lines and marks. Split it, or give --plain.")
    text, fields = re.sub(r"\r\n?", "\n", text.replace("\0", "")), {}
    if front := _FRONT_MATTER.match(text):
        fields, text = dict(_FIELD.findall(front[1])), text[front.end() :]
        omissions.take("markup", front[1])
    text = without_chat_markup(text, omissions)
    text = _FOOTNOTE.sub(lambda note: "\n" + omissions.take("notes", note[1]), text)
    text = _PRODUCT.sub(lambda stars: _STAND_INS["*"] * len(stars[0]), _with_real_tags(text))
    text = _STRUCK_OR_RANGE.sub(lambda found: _STAND_INS["~"] * 2 if found[1] else found[0], text)
    text = _AFTER_NAME.sub(_STAND_INS[":"], text)
    # An indented paragraph is prose far more often than code.
    parser = MarkdownIt("commonmark", {"maxNesting": _DEEPEST, "inline_definitions": True})
    parser.enable(["table", "strikethrough"]).disable("code")
    links: dict[str, Any] = {}
    tokens, lines = parser.parse(text, links), text.split("\n")
    if any(token.level >= _DEEPEST - 1 for token in tokens):  # below which the parser reads nothing
        raise InputError(
            f"its lists or quotes are nested {_DEEPEST // 2} deep. Flatten them, or give --plain."
        )
    _write_numbers(tokens)
    _write_extra_cells(tokens, lines, parser, links)
    for token in *tokens, *(child for parent in tokens for child in parent.children or ()):
        if token.type == "text":
            said = _FOOTNOTE_MARK.sub(lambda m: omissions.take("note mark", m[0]), token.content)
            said = _STILL_STRONG.sub(r"\1", said)
            token.content = _EXTENSIONS.sub(lambda m: omissions.take("markup", m[0]), said)
        elif token.type in ("definition", "fence") and token.map:
            source = "\n".join(lines[slice(*token.map)]) if token.type != "fence" else token.info
            omissions.take("markup", html.unescape(source.translate(_RESTORED)))
    said_tokens = [token for token in tokens if token.type != "definition"]
    return parser.renderer.render(said_tokens, parser.options, links).translate(_RESTORED), fields


def _with_real_tags(text: str) -> str:
    """Each other < gets its stand-in. A tag that is never closed would take the rest with it."""
    found = [angle for angle in _ANGLE.finditer(text) if angle.lastgroup]
    real, last_comment_end = set[int](), text.rfind("-->")
    unclosed = collections.defaultdict[str, list[int]](list)
    for angle in found:
        name, place = (angle["name"] or "").lower(), angle.start()
        if angle["other"]:
            if text.startswith("<!--", place) and place < last_comment_end:
                real.add(place)
        elif name in _MAY_BE_OPEN or (angle["attributes"] and (angle["empty"] or name in _INLINE)):
            real.add(place)
        elif angle["end"]:
            real.update([unclosed[name].pop(), place] if unclosed[name] else [])
            real.update([place] if name in _INLINE else [])
        elif name in _AT_LINE_START:
            unclosed[name] += [place] if _opens_line(text, place) else []
        elif name in _INLINE or angle["attributes"]:
            unclosed[name].append(place)
    literal = {angle.start() for angle in found} - real
    return re.sub("<", lambda angle: _STAND_INS["<"] if angle.start() in literal else "<", text)


def _opens_line(text: str, place: int) -> bool:
    return not text[max(place - 4, 0) : place].rpartition("\n")[2].strip()


def _write_numbers(tokens: Sequence["Token"]) -> None:
    """An item's number may be a day or a year, so it is said. A tight list of 1, 1, 1 counts on."""
    counts: list[tuple[str, int]] = []  # each open list's first number, and its items so far
    for place, token in enumerate(tokens):
        if token.type == "ordered_list_open":
            counts.append((tokens[place + 1].info, 0))
            token.tag = "ul"  # or the page's reader would number it again
        elif token.type == "ordered_list_close":
            counts.pop()
            token.tag = "ul"
        elif token.type == "list_item_open" and token.info:
            (first, count), following = counts[-1], tokens[place + 1]
            counts[-1] = first, count + 1
            lazy = token.info == first and following.hidden
            number = f"{int(first) + count if lazy else token.info}{token.markup} "
            if following.type == "paragraph_open":
                _as_html(following, f"<p>{number}")
            else:
                _as_html(token, f"<li>{number}")


def _write_extra_cells(
    tokens: Sequence["Token"], lines: list[str], parser: "MarkdownIt", links: dict[str, Any]
) -> None:
    """The parser drops those that the table's header has no column for."""
    row, columns = "", 0
    for token in tokens:
        if token.type == "tr_open" and token.map:
            row, columns = lines[token.map[0]].lstrip("> \t"), 0
        columns += token.type in ("td_open", "th_open")
        if token.type == "tr_close":
            cells = re.split(r"(?<!\\)\|", row.removeprefix("|"))[columns:]
            _as_html(
                token, "".join(f"<td>{parser.renderInline(c, links)}" for c in cells) + "</tr>"
            )


def _as_html(token: "Token", markup: str) -> None:
    token.type, token.content = "html_block", markup
