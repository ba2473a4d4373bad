"""What an HTML element is to a listener, by its name and by what publishers say of it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import regex

from talkport.cli.books.book import Kind
from talkport.cli.books.formulas import is_note_sign


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


BLOCKS = names(
    "address article aside blockquote button caption center dd details div dl dt fieldset "
    "figcaption figure footer h1 h2 h3 h4 h5 h6 header hgroup hr legend li main nav ol option p "
    "pre section summary table text tr ul"
)
_BY_NAME: dict[Kind, frozenset[str]] = {
    "markup": names("title script style template desc annotation annotation-xml case"),
    "hidden": names("noscript noframes iframe audio video mphantom"),
    "contents": names("nav"),
    "pictures": names("svg"),
    "deleted": names("del s strike"),
    "ruby": names("rt rp"),
}
# By epub:type, or an ARIA role less its "doc-".
_BY_TYPE: dict[Kind, frozenset[str]] = {
    "notes": names("footnote footnotes endnote endnotes rearnote rearnotes"),
    "licence": names("copyright-page imprint colophon"),
    "contents": names("toc toc-brief landmarks page-list pagelist loi lot index"),
}
_KIND_OF_NAME = {name: kind for kind, group in _BY_NAME.items() for name in group}
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)
_RAISING = re.compile(r"vertical-align\s*:\s*super", re.IGNORECASE)
_PARTING = re.compile(r"(?is)\A(?!.*float\s*:\s*[lr]).*display\s*:\s*block")  # an initial floats
_UNNUMBERED = re.compile(r"list-style(?:-type)?\s*:\s*none", re.IGNORECASE)
_ONE_CLASS = re.compile(r"(?:a|span|ol|li)?\.([\w-]+)")
_PAGE_CLASS = re.compile(
    r"(?i)(?:page|pg|line|seiten?)[-_]?(?:num\w*|n[or]|break|mark\w*|zahl)\b"
    r"|(?<!\S)(?:page|pg|pb|folio)(?!\S)"
)
_NOTE_CLASS = re.compile(r"(?i)note[-_]?(?:ref|anchor|link)|fn[-_]?(?:anchor|ref)")
_INITIAL_CLASS = re.compile(r"(?i)drop|initial|lettrine|versal")
_PAGE_WORD = r"(?i:p(?:ag?e?|g|ág|[aá]gina)?|s(?:eite)?|blz|стр|第)(?:\W+|(?=\d))"
_ROMAN = r"(?!I\Z)(?i:(?=[ivxl])(?:xl|l?x{0,3})(?:i[xv]|v?i{0,3}))"
_PAGE_NUMBER = regex.compile(rf"\W*(?:{_PAGE_WORD})?(?P<number>\d+[a-z]?|{_ROMAN}) ?[页頁쪽]?\W*")
PAGE_MARK = re.compile(r"\[(?:Pg|Page)\.? (?:\d+|[ivxlc]+)\]")  # in plain text
_NOTE_MARK = regex.compile(r"\W*(?:\p{L}{0,8}\W?\d{1,4}[a-z]?|[a-z]|[ivx]+)?\W*")
_INITIAL = regex.compile(r"\p{P}?[\p{L}\p{N}]\p{M}*")


class Role:
    """Of one element."""

    __slots__ = "_next_number", "attributes", "classes", "name", "types"

    def __init__(self, name: str, attributes: Mapping[str, str]) -> None:
        self.name, self.attributes, self.classes = name, attributes, attributes.get("class", "")
        types = f"{attributes.get('epub:type', '')} {attributes.get('role', '')}"
        self.types, self._next_number = types.replace("doc-", "").split(), ""

    @property
    def is_link(self) -> bool:
        return self.name == "a" and "href" in self.attributes

    @property
    def left_out_as(self) -> Kind | None:
        """Whatever it holds."""
        if self.attributes:
            for kind, types in _BY_TYPE.items():
                classes = self.classes.lower().split() if kind == "notes" else ()
                if not (self.is_link or types.isdisjoint([*self.types, *classes])):
                    return kind
            hidden = "hidden" in self.attributes or self.attributes.get("aria-hidden") == "true"
            if hidden or _HIDING.search(self.attributes.get("style", "")):
                return _KIND_OF_NAME.get(self.name, "hidden")
        return _KIND_OF_NAME.get(self.name)

    def is_raised(self, styles: "Styles") -> bool:
        styled = self.name not in BLOCKS and self.has_style(styles.raised, _RAISING)
        return styled or self.name == "sup"

    def is_apart(self, styles: "Styles") -> bool:
        """As a chapter's number often is from its title, with no space between them."""
        return self.name == "label" or (
            self.name != "img" and self.has_style(styles.apart, _PARTING)
        )

    def has_style(self, classes: set[str], style: re.Pattern[str]) -> bool:
        own = "style" in self.attributes and style.search(self.attributes["style"])
        return bool(own) or not classes.isdisjoint(self.classes.split())

    def number(self, item: "Role", styles: "Styles") -> str:
        """What this shows before its next `item`, if it is an ordered list."""
        if self.name != "ol" or any(
            r.has_style(styles.unnumbered, _UNNUMBERED) for r in (self, item)
        ):
            return ""
        backwards = "reversed" in self.attributes
        start = self.attributes.get("start", "" if backwards else "1")
        given = item.attributes.get("value") or self._next_number or start
        if not re.fullmatch(r"-?[0-9]{1,9}", given):
            return ""
        number, kind = int(given), self.attributes.get("type", "")
        self._next_number = str(number + (-1 if backwards else 1))
        lettered = kind in ("a", "A") and 0 < number <= 26
        return f"{chr(ord(kind) + number - 1) if lettered else number}. "

    def is_page_number(self, text: str) -> bool:
        """A mark may also be put around the page's first word, and then its label tells."""
        typed = "pagebreak" in self.types
        if not (typed or (_PAGE_CLASS.search(self.classes) and not self.is_link)):
            return False
        label = self.attributes.get("title") or self.attributes.get("aria-label") or ""
        if typed and text == label:
            return True
        found = not re.fullmatch(r"h\d", self.name) and _PAGE_NUMBER.fullmatch(text)
        if found and typed and re.search(r"\d", label):
            return found["number"] in re.findall(r"\w+", label)
        return bool(found)

    def is_note_mark(self, text: str, before: str) -> bool:
        """`before` is the character that it follows."""
        said_to_be = "noteref" in self.types or "backlink" in self.types
        if said_to_be or _NOTE_CLASS.search(self.classes):
            return bool(_NOTE_MARK.fullmatch(text))
        if not self.is_link or "://" in self.attributes["href"] or not _NOTE_MARK.fullmatch(text):
            return False
        # Unlike "as [HTML5] says" and "by equation (2)".
        is_word = sum(map(str.isupper, text)) > 1 or (before.isspace() and text[0] == "(")
        is_sign = is_note_sign(text) and not is_word
        return is_sign or before.isdigit() or "footnote" in self.classes

    @property
    def initial(self) -> str:
        """The letter that a picture stands for, if any."""
        words = self.attributes.get("alt", "").split() or [""]
        likely = len(words) == 1 or _INITIAL_CLASS.search(self.classes)
        letter = words[-1].removesuffix(".") if len(words) > 1 else words[0]
        return letter if likely and _INITIAL.fullmatch(letter) else ""


@dataclass
class Styles:
    """Classes, by what style sheets do to them. Converters write <span class="c5"> for <sup>."""

    raised: set[str] = field(default_factory=lambda: {"sup", "super", "superscript"})
    apart: set[str] = field(default_factory=set)  # on a line of their own
    unnumbered: set[str] = field(default_factory=set)

    def add(self, style_sheet: str) -> None:
        self.raised |= _classes(style_sheet, _RAISING)
        self.apart |= _classes(style_sheet, _PARTING)
        self.unnumbered |= _classes(style_sheet, _UNNUMBERED)

    def copy(self) -> "Styles":
        return Styles(set(self.raised), set(self.apart), set(self.unnumbered))


def _classes(style_sheet: str, style: re.Pattern[str]) -> set[str]:
    """Only a selector that is one class counts."""
    rules = (rule.split("{")[-2:] for rule in style_sheet.split("}") if "{" in rule)
    selectors = (s for selector, body in rules if style.search(body) for s in selector.split(","))
    found = (_ONE_CLASS.fullmatch(s.split("*/")[-1].strip()) for s in selectors)
    return {one[1] for one in found if one}
