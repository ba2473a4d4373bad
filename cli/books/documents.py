"""Reads a book's text and structure from Markdown, HTML or plain text, without the markup."""

import html
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from talkport.cli.books.wrapping import join_hyphenated, unwrap
from talkport.console import require
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.markdown import MarkdownStripper

if TYPE_CHECKING:
    from bs4 import BeautifulSoup
    from markdown_it.token import Token

MARKDOWN, HTML = (".md", ".markdown"), (".html", ".htm", ".xhtml")

_BLOCKS = frozenset(
    [
        "address",
        "article",
        "aside",
        "blockquote",
        "button",
        "caption",
        "center",
        "dd",
        "details",
        "div",
        "dl",
        "dt",
        "figcaption",
        "figure",
        "footer",
        "h1",
        "h2",
        "h3",
        "h4",
        "h5",
        "h6",
        "header",
        "hr",
        "li",
        "main",
        "ol",
        "option",
        "p",
        "pre",
        "section",
        "summary",
        "table",
        "tr",
        "ul",
    ]
)
# In Markdown, anything else between angle brackets is text, as in "Dear <name>".
_INLINE = frozenset(
    [
        "a",
        "abbr",
        "b",
        "br",
        "cite",
        "code",
        "del",
        "em",
        "font",
        "i",
        "img",
        "ins",
        "kbd",
        "mark",
        "q",
        "rp",
        "rt",
        "ruby",
        "s",
        "small",
        "span",
        "strong",
        "sub",
        "sup",
        "td",
        "th",
        "u",
    ]
)
_UNSPOKEN = (
    "title, script, style, template, noscript, nav, svg, rt, rp, annotation, [hidden], "
    '[aria-hidden=true], [style*="display:none"], [style*="display: none"], [role~=doc-noteref], '
    r"[role~=doc-pagebreak], [epub\:type~=noteref], [epub\:type~=pagebreak]"
)
# These may have no end tag, and the parser then nests what follows inside them.
_ENDED_BY = {"p": _BLOCKS, "li": {"li"}, "tr": {"tr"}, "option": {"option"}}
_ENDED_BY |= dict.fromkeys(("dd", "dt"), frozenset({"dd", "dt"}))
_ENDED_BY |= dict.fromkeys(("td", "th"), frozenset({"td", "th", "tr"}))
_FRONT_MATTER = re.compile(
    r"\A(?:---|\+\+\+) *\n(?=(?:#.*\n)*\w[\w -]*[:=])((?:.*\n){1,100}?)(?:---|\+\+\+|\.\.\.) *\n"
)
_FIELD = re.compile(r"^(\w+) *[:=] *[\"']?(.*?)[\"']? *$", re.MULTILINE)
_FOOTNOTE_LABEL = re.compile(r"^\[\^[\w-]+\]:", re.MULTILINE)
# Footnote marks, a heading's id, a task's box, and the kind of a quoted note.
_EXTENSIONS = re.compile(r"\[\^[\w-]+\]|\{#[\w-]+\}$|^\[[ xX]\] |^\[![A-Z]+\]")
_PLAIN_HEADING = re.compile(
    r"(?i:chapter) [\w-]+([.:]|([.:] | ?[-\u2013\u2014] ?).{1,60}| [A-Z][^.!?]{0,60})?"
)


class Block(NamedTuple):
    """A paragraph, a list item, a table's row, or a heading."""

    text: str
    level: int = 0  # of a heading, from 1


@dataclass
class Chapter:
    title: str
    blocks: list[Block]


@dataclass
class Book:
    chapters: list[Chapter]
    title: str = ""
    author: str = ""
    cover: bytes = field(default=b"", repr=False)

    @property
    def text(self) -> str:
        return "\n\n".join(block.text for chapter in self.chapters for block in chapter.blocks)


def read_markdown(text: str) -> Book:
    require("markdown_it", "Reading Markdown")
    from markdown_it import MarkdownIt

    text, fields = re.sub(r"\r\n?", "\n", text.replace("\0", "")), {}
    if front := _FRONT_MATTER.match(text):
        fields, text = dict(_FIELD.findall(front[1])), text[front.end() :]
    # An indented paragraph is prose far more often than code.
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"]).disable("code")
    tokens = parser.parse(_FOOTNOTE_LABEL.sub("", text))
    for token in *tokens, *(child for parent in tokens for child in parent.children or ()):
        _as_spoken(token)
    book = read_html(parser.renderer.render(tokens, parser.options, {}))
    book.title, book.author = fields.get("title", book.title), fields.get("author", "")
    return book


def _as_spoken(token: "Token") -> None:
    if token.type == "text":
        token.content = _EXTENSIONS.sub("", token.content)
    elif token.type == "list_item_open" and len(token.info) > 2:  # such as a year, and no count
        token.attrSet("data-said", token.info + token.markup)
    elif tag := token.type.startswith("html_") and re.match(r" *</?([\w-]+)", token.content):
        unspoken = ("script", "style", "svg", "nav") if token.block else ()
        if tag[1].lower() not in _BLOCKS.union(_INLINE, unspoken):
            token.content = html.escape(token.content)


def read_html(text: str) -> Book:
    page = parse_html(text)
    title, author = page.title, page.find("meta", {"name": "author"})
    name = clean(title.get_text()) if title else ""
    book = _by_headings([block for _, block in html_blocks(page)])
    book.title, book.author = name or book.title, str(author.get("content", "")) if author else ""
    return book


def read_plain(text: str, *, markdown: bool) -> Book:
    """A line such as "Chapter 3" is a heading, and with `markdown` so is "# The Road"."""
    blocks = []
    for paragraph in re.split(r"\n\s*\n", unwrap(text)):
        marks = re.match(r" *(#{1,6}) ", paragraph) if markdown else None
        spoken = MarkdownStripper().feed(paragraph, last=True) if markdown else paragraph
        for place, line in enumerate(filter(None, clean(spoken).split("\n"))):
            level = len(marks[1]) if marks and not place else bool(_PLAIN_HEADING.fullmatch(line))
            blocks.append(Block(line, level))
    return _by_headings(blocks)


def parse_html(markup: str | bytes) -> "BeautifulSoup":
    require("bs4", "Reading a document")
    import bs4

    with warnings.catch_warnings(action="ignore", category=bs4.UnusualUsageWarning):
        return bs4.BeautifulSoup(markup, "html.parser")


def html_blocks(page: "BeautifulSoup") -> Iterator[tuple[list[str], Block]]:
    """Each with the ids of the places that links would find it by."""
    from bs4.element import NavigableString, Tag

    for unspoken in page.select(_UNSPOKEN):
        for child in list(unspoken.children):
            if isinstance(child, Tag) and child.name in _ENDED_BY.get(unspoken.name, ()):
                break
            child.extract()
    for block in page.find_all(_BLOCKS):
        block.append(page.new_tag("hr"))  # so that its end can be seen
    ids: list[str] = []
    pieces: list[str] = []
    level = 0
    for node in *page.descendants, page.new_tag("hr"):
        if type(node) is NavigableString:
            pieces.append(node)
        elif isinstance(node, Tag):
            if node.name in _BLOCKS or (node.name == "br" and not level):
                if text := " ".join(clean(join_hyphenated("".join(pieces))).split("\n")):
                    yield ids, Block(text, level)
                    ids = []
                pieces = [f"{node['data-said']} "] if node.has_attr("data-said") else []
                level = int(node.name[1]) if re.fullmatch(r"h\d", node.name) else 0
            elif node.name == "br":
                pieces.append(" ")
            elif node.name in ("td", "th") and (row := "".join(pieces).strip()):
                pieces = [row, " " if row.endswith(",") else ", "]
            ids += [str(node[name]) for name in ("id", "name") if node.has_attr(name)]


def _by_headings(blocks: list[Block]) -> Book:
    """Chapters start at the highest level of heading that comes more than once."""
    levels = [block.level for block in blocks if block.level]
    top = min((level for level in set(levels) if levels.count(level) > 1), default=0)
    chapters: list[Chapter] = []
    for block in blocks:
        # A title or a part's heading, with no text of its own, opens the next chapter.
        if not chapters or (0 < block.level <= top and not chapters[-1].blocks[-1].level):
            chapters.append(Chapter("", []))
        if block.level and (not chapters[-1].title or block.level <= top):
            chapters[-1].title = block.text
        chapters[-1].blocks.append(block)
    titled = blocks and blocks[0].level and levels.count(blocks[0].level) == 1
    return Book(chapters, blocks[0].text if titled else "")
