"""Parses HTML, and the XML of an EPUB, as leniently as a browser, in bounded time and memory.

No tree is built: a `Target` is told of each element as libxml2 comes to it.
"""

import abc
import codecs
import contextlib
import html
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from talkport.console import require
from talkport.errors import InputError

MOST_TAGS, _DEEPEST = 2_000_000, 20_000
_FED_BYTES = 1 << 16  # at a time, so that a refusal ends the parsing
_DECLARED = re.compile(rb"<(?:\?xml|meta)\b[^>]*?(?:encoding|charset) ?= ?[\"']?([\w-]+)", re.I)
# Browsers read these as their supersets, and so pages use those.
_WIDER = {"ascii": "cp1252", "iso8859-1": "cp1252", "shift_jis": "cp932", "euc_kr": "cp949"}
_WIDER |= {"gb2312": "gb18030", "gbk": "gb18030"}
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_SUBSET = re.compile(r"<!DOCTYPE[^>\[]{0,200}\[([^\]]{0,20000})\]\s*>")
_ENTITY = re.compile(r"<!ENTITY\s+(\w+)\s+[\"']([^\"'<]{0,60})[\"']")
_NOT_TEXT = re.compile(r"[\0\ufdd0-\ufdef]")  # the readers use the latter as their own marks


def encoding_of(data: bytes) -> str:
    """Unicode counts before a declaration, which an editor that converts a file leaves as it is."""
    found = json.detect_encoding(data)  # by a byte-order mark, or the zeros beside the first <
    try:
        data.decode(found)
    except UnicodeDecodeError:
        if found == "utf-8" and (declared := _DECLARED.search(data, 0, 2048)):
            with contextlib.suppress(LookupError, UnicodeError):
                if b"<".decode(name := codecs.lookup(declared[1].decode()).name) == "<":
                    return _WIDER.get(name, name)
    return found


def check_tags(count: int) -> None:
    if count > MOST_TAGS:
        raise InputError(f"it has over {MOST_TAGS:,} tags and entities. Split it.")


def count_tags(markup: str) -> int:
    return markup.count("<") + markup.count("&")


class Target:
    """Names are in lower case, and an element's has no prefix."""

    @abc.abstractmethod
    def opened(self, name: str, attributes: Mapping[str, str]) -> None: ...

    @abc.abstractmethod
    def closed(self) -> None: ...

    @abc.abstractmethod
    def data(self, text: str) -> None: ...

    def comment(self, text: str) -> None:
        """Also of whatever else starts with <! or <?."""

    def parse(self, markup: str) -> None:
        check_tags(count_tags(markup))
        require("lxml", "Reading a document")
        from lxml import etree

        data, self._depth = _as_html(markup).encode(), 0
        parser = etree.HTMLParser(target=self, encoding="utf-8", huge_tree=True)
        for start in range(0, len(data) + 1, _FED_BYTES):
            parser.feed(data[start : start + _FED_BYTES])
        parser.close()

    # The rest is lxml's interface.

    def start(self, name: str, attributes: Mapping[str, str]) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise InputError(f"its elements are nested over {_DEEPEST:,} deep. Close some.")
        self.opened(name.rpartition(":")[2], attributes or {})

    def end(self, name: str) -> None:
        self._depth -= 1
        self.closed()

    def close(self) -> None:
        pass


@dataclass
class Element:
    name: str
    attributes: Mapping[str, str]
    text: str = ""

    def __getitem__(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")


class _Finder(Target):
    def __init__(self, names: Collection[str]) -> None:
        self.found: list[Element] = []
        self._names, self._texts = names, list[str]()
        self._open: list[tuple[Element | None, int]] = []  # each with where its texts start

    def opened(self, name: str, attributes: Mapping[str, str]) -> None:
        element = Element(name, attributes) if name in self._names else None
        self.found += [element] if element else []
        self._open.append((element, len(self._texts)))
        self._texts += " " * (name == "br")

    def closed(self) -> None:
        element, start = self._open.pop()
        if element:
            element.text = "".join(self._texts[start:])
            del self._texts[start:]

    def data(self, text: str) -> None:
        self._texts.append(text)


def find_elements(markup: str, *names: str) -> list[Element]:
    """In order, each with the text that is in it and in no other of them."""
    finder = _Finder(names)
    finder.parse(markup)
    return finder.found


def _as_html(markup: str) -> str:
    """XML's own ways to write text would be comments there, or unknown entities."""
    if subset := _SUBSET.search(markup, 0, 21_000):
        entities = dict(_ENTITY.findall(subset[1]))
        markup = re.sub(r"&(\w+);", lambda e: entities.get(e[1], e[0]), markup[subset.end() :])
    return _NOT_TEXT.sub("", _CDATA.sub(lambda section: html.escape(section[1]), markup))
