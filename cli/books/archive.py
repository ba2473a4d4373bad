"""The files in an EPUB, found and decoded as leniently as reading apps do, within limits."""

import contextlib
import posixpath
import unicodedata
import zipfile
from urllib.parse import unquote

from talkport.cli.books.markup import check_tags, count_tags, encoding_of, find_elements
from talkport.errors import InputError
from talkport.runtime.text.checks import MAX_CHARACTERS
from talkport.warnings import warn

_MOST_BYTES = 4 * MAX_CHARACTERS  # unpacked, with the markup and the cover
_UTF_8_NAME = 0x800  # a zip entry's flag
_LOCKS = "META-INF/encryption.xml"
_STRAY_BYTES, _STRAY_SHARE = 5, 0.001  # in a page; more than both are another encoding


class Archive:
    def __init__(self, archive: zipfile.ZipFile, encoding: str | None) -> None:
        """`encoding` is for the files that are not in the one that they declare."""
        self._archive, self._encoding, self._left, self._tags = archive, encoding, _MOST_BYTES, 0
        self._files = {_name(entry): entry for entry in archive.infolist()}
        self._spellings = {_folded(name): name for name in self._files}
        self.locked: set[str] = set()
        if locks := self.find(_LOCKS):  # which may name only fonts
            ciphers = find_elements(self.text(locks), "cipherreference")
            self.locked = {self.find(cipher["uri"]) for cipher in ciphers} - {""}

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def find(self, link: str, origin: str = "") -> str:
        """The name of what the file `origin` links to, or "" if that is not here."""
        for path in unquote(link.partition("#")[0]), link:
            name = posixpath.normpath(posixpath.join(posixpath.dirname(origin), path)).lstrip("/")
            if name in self._files or (name := self._spellings.get(_folded(name), "")):
                return name
        return ""

    def read(self, name: str) -> bytes:
        if name in self.locked:
            raise InputError("it is locked by DRM. Use a copy without that.")
        self._left -= self._files[name].file_size  # past which zipfile reads nothing
        if self._left < 0:
            raise InputError(f"it unpacks to over {_MOST_BYTES >> 20} MiB. Split it.")
        with self._archive.open(self._files[name]) as file:
            return file.read(self._files[name].file_size + 1)

    def text(self, name: str, *, spoken: bool = False) -> str:
        """Bytes that are no text become spaces, with a warning if they were to be `spoken`."""
        encoding = encoding_of(data := self.read(name))
        text = data.decode(encoding, "replace")
        if self._encoding and text != data.decode(encoding, "ignore"):
            text = data.decode(encoding := self._encoding, "replace")
        self._tags += count_tags(text)
        check_tags(self._tags)
        if spoken and (stray := len(text) - len(data.decode(encoding, "ignore"))):
            advice = "Name its encoding, as in --encoding cp1252."
            if stray > max(_STRAY_BYTES, _STRAY_SHARE * len(text)):
                raise InputError(f"{name} is not {encoding.upper()}. {advice}")
            place = text.index("\ufffd")
            near = text[max(place - 20, 0) : place + 20]
            warn(f"{name} has bytes that are not {encoding.upper()}, as in {near!r}. {advice}")
        return text.replace("\ufffd", " ")


def _name(entry: zipfile.ZipInfo) -> str:
    """An EPUB's names are in UTF-8, whether or not its zip tool said so."""
    with contextlib.suppress(UnicodeError):
        if not entry.flag_bits & _UTF_8_NAME:
            return entry.filename.encode("cp437").decode()
    return entry.filename


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
