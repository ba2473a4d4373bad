"""Reads an EPUB 2 or 3: its pages in reading order, in the chapters that its contents list."""

import collections
import contextlib
import errno
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from talkport.cli.books.archive import Archive
from talkport.cli.books.book import Block, Book, Chapter, Kind, Omissions
from talkport.cli.books.chapters import with_words, without_licence
from talkport.cli.books.markup import Element, find_elements
from talkport.cli.books.page import Page, read_page
from talkport.cli.books.roles import Styles
from talkport.errors import InputError
from talkport.runtime.text.cleaning import clean
from talkport.warnings import warn

_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError
_DAMAGED = "it is damaged, or is not an EPUB. Save or copy it again."
_PARTS = "item", "itemref", "meta", "title", "creator"
_LONGEST_CHAIN = 10  # of fallbacks, which may go round
# What a page may be, by its media type or its name, with the best first.
_READABLE = re.compile(r"^\S*(html|oeb1-doc|dtbook)|\.x?html?$"), re.compile(r"^\S*xml|^text/")
_NCX = "application/x-dtbncx+xml"


def read_epub(path: Path, omissions: Omissions, encoding: str | None = None) -> Book:
    try:
        with zipfile.ZipFile(path) as archive:
            return _Epub(Archive(archive, encoding), omissions).book()
    except _DAMAGE as error:
        raise InputError(_DAMAGED) from error
    except OSError as error:
        if error.errno == errno.EINVAL:  # an entry is said to lie before the file's start
            raise InputError(_DAMAGED) from error
        raise


class _Epub:
    def __init__(self, archive: Archive, omissions: Omissions) -> None:
        self._archive, self._omissions = archive, omissions
        container = archive.find("META-INF/container.xml")
        roots = find_elements(archive.text(container), "rootfile") if container else []
        names = [archive.find(root["full-path"]) for root in roots]
        names += [name for name in archive.names if name.lower().endswith(".opf")]
        if not (package := next(filter(None, names), "")):
            raise InputError(_DAMAGED)
        self._package, self._parts = package, collections.defaultdict[str, list[Element]](list)
        for part in find_elements(archive.text(package), *_PARTS):
            self._parts[part.name].append(part)
        self._items = {item["id"]: item for item in self._parts["item"]}

    def book(self) -> Book:
        contents, blocks = self._contents(), list[Block]()
        starts: dict[int, str] = {}  # each chapter's title, by its first block
        pages = list(self._pages())
        listed = any(name in contents for names, _ in pages for name in names)
        for names, page in pages:
            entries = next(filter(None, map(contents.get, names)), {}) if listed else {"": ""}
            # An entry whose id is not there starts with its page, unless one that is there does.
            found: dict[int, str] = {}
            for at in sorted(entries, key=lambda at: at not in page.places):
                place = page.places.get(at, 0)
                if place is not None and (page.blocks or not page.lost_a_section):
                    found.setdefault(len(blocks) + place, entries[at])
            starts |= found
            blocks += page.blocks
        blocks, starts = without_licence(blocks, self._omissions), {0: ""} | starts
        chapters = []
        for start, end in itertools.pairwise([*sorted(starts), len(blocks)]):
            if own := [block for block in blocks[start:end] if block.text]:
                chapters.append(Chapter(starts[start] or own[0].text * bool(own[0].level), own))
        titles, authors = self._field("title"), self._field("creator")
        return Book(with_words(chapters), "".join(titles[:1]), ", ".join(authors), self._cover())

    def _pages(self) -> Iterator[tuple[list[str], Page]]:
        """Each with the names that the contents may know it by: its own, and its fallbacks'."""
        omissions, styles, nav = self._omissions, self._styles(), self._file("properties", "nav")
        for ref in self._parts["itemref"]:
            chain = self._chain(ref["idref"])
            names = list(filter(None, map(self._name, chain)))
            readable = (i for kind in _READABLE for i in chain if kind.search(_description(i)))
            if item := next((item for item in readable if self._name(item)), None):
                name, drawing = self._name(item), "svg" in item["media-type"]
                kind: Kind | None = "non-linear" if ref["linear"] == "no" else None
                kind = "contents" if name == nav else kind
                if not kind or kind in omissions.keep:
                    markup = self._archive.text(name, spoken=True)
                    page = read_page(markup, omissions, styles, drawing=drawing)
                    yield names, page
                else:
                    markup = "" if name in self._archive.locked else self._archive.text(name)
                    page = read_page(markup, omissions, styles, drawing=drawing)
                    omissions.take(kind, " ".join(block.text for block in page.blocks))
            elif chain and chain[0]["media-type"].startswith("image/"):
                omissions.take("pictures", chain[0]["href"])
                yield names, Page()
            else:
                name = chain[0]["href"] if chain else ref["idref"]
                warn(
                    f"The page {name!r} is missing from the EPUB or is no text, so it is not read."
                )

    def _chain(self, first: str) -> list[Element]:
        """An item, and those that it falls back on."""
        chain: list[Element] = []
        while (item := self._items.get(first)) and first and len(chain) < _LONGEST_CHAIN:
            chain.append(item)
            first = item["fallback"]
        return chain

    def _contents(self) -> dict[str, dict[str, str]]:
        """Each title by the page, and any id there, at which it starts."""
        contents = collections.defaultdict[str, dict[str, str]](dict)
        nav, ncx = self._file("properties", "nav"), self._file("media-type", _NCX)
        for name, entries in (nav, _nav_entries), (ncx, _ncx_entries):
            for link, title in entries(self._optional(name)) if not contents else ():
                page, at = self._archive.find(link, name), unquote(link.partition("#")[2])
                contents[page][at] = " ".join(clean(title).split())
        return contents

    def _styles(self) -> Styles:
        styles = Styles()
        for item in self._items.values():
            if "css" in item["media-type"]:
                styles.add(self._optional(self._name(item)))
        return styles

    def _cover(self) -> bytes:
        named = (self._items.get(m["content"]) for m in self._parts["meta"] if m["name"] == "cover")
        name = self._file("properties", "cover-image") or "".join(
            self._name(item) for item in itertools.islice(filter(None, named), 1)
        )
        with contextlib.suppress(*_DAMAGE):
            return self._archive.read(name) if self._is_open(name) else b""
        return b""

    def _optional(self, name: str) -> str:
        """The text of a file that the book can do without."""
        with contextlib.suppress(*_DAMAGE):
            return self._archive.text(name) if self._is_open(name) else ""
        return ""

    def _is_open(self, name: str) -> bool:
        return bool(name) and name not in self._archive.locked

    def _field(self, name: str) -> list[str]:
        return [text for part in self._parts[name] if (text := " ".join(clean(part.text).split()))]

    def _file(self, attribute: str, word: str) -> str:
        """The first whose item has this word in that attribute."""
        items = (i for i in self._items.values() if word in i[attribute].split())
        return next(map(self._name, items), "")

    def _name(self, item: Element) -> str:
        return self._archive.find(item["href"], self._package)


def _description(item: Element) -> str:
    return f"{item['media-type']} {item['href']}".lower()


def _nav_entries(markup: str) -> Iterator[tuple[str, str]]:
    found, inside = find_elements(markup, "nav", "a"), False
    has_toc = any("toc" in nav["epub:type"].split() for nav in found if nav.name == "nav")
    for element in found:
        if element.name == "nav":
            inside = "toc" in element["epub:type"].split()
        elif element["href"] and (inside or not has_toc):
            yield element["href"], element.text


def _ncx_entries(markup: str) -> Iterator[tuple[str, str]]:
    """A list of pages or of figures has labels and links too."""
    titles: list[str] | None = None
    for element in find_elements(markup, "navpoint", "text", "content"):
        if element.name == "navpoint":
            titles = []
        elif titles is not None and element.name == "text":
            titles.append(element.text)
        elif titles is not None:
            yield element["src"], "".join(titles[:1])
            titles = None
