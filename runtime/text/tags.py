"""Spellings, such as `[laugh]`, that a model was trained to take as tokens of their own."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from talkport.runtime.text.cleaning import TAG

_ENCLOSED = re.compile(r"[\W_].*\w.*[\W_]")


class Tags:
    def __init__(self, tokens: Mapping[str, Sequence[int]]) -> None:
        self._tokens = tokens
        self.fragile = [t for t in tokens if _ENCLOSED.fullmatch(t) and not re.fullmatch(TAG, t)]
        self.spellings = any_of(tokens)  # as a regular expression
        self._pattern = re.compile(f"({self.spellings})")
        self._openings = tuple(starts_of(tokens))

    def encode(self, text: str, encode_plain: Callable[[str], list[int]]) -> list[int]:
        """The stretches between tags are encoded apart, as the `tokenizers` library does."""
        tokens: list[int] = []
        for i, piece in enumerate(self._pattern.split(text)):
            tokens += self._tokens[piece] if i % 2 else encode_plain(piece)
        return tokens

    def change_others(self, text: str, change: Callable[[str], str]) -> str:
        """Changes the stretches between tags."""
        pieces = enumerate(self._pattern.split(text))
        return "".join(piece if i % 2 else change(piece) for i, piece in pieces)

    def occur_in(self, text: str) -> bool:
        return bool(self._pattern.search(text))

    def may_be_open(self, text: str) -> bool:
        """Whether more text could complete a tag that this one ends in."""
        return text.endswith(self._openings)


class TagShield:
    """Takes tags such as *cough* and (clears throat) past the clean-up and the cuts, as `<...>`."""

    def __init__(self, tags: Sequence[str]) -> None:
        self._stand_ins = {tag: f"<\ue000{i}>" for i, tag in enumerate(tags)}
        self._tags = {stand_in: tag for tag, stand_in in self._stand_ins.items()}
        whole = any_of(tags)
        self._whole = re.compile(f"(?P<tag>{whole})")
        self._so_far = re.compile(rf"(?P<open>{any_of(starts_of(tags))})\Z|(?P<tag>{whole})")
        self._held = ""

    def feed(self, fragment: str, *, last: bool = False) -> str:
        text, self._held = self._held + fragment, ""
        return (self._whole if last else self._so_far).sub(self._replace, text)

    def restore(self, text: str) -> str:
        return re.sub("<\ue000[0-9]+>", lambda found: self._tags.get(found[0], found[0]), text)

    def _replace(self, found: re.Match[str]) -> str:
        if found.lastgroup == "tag":
            return self._stand_ins[found[0]]
        self._held = found[0]
        return ""


def any_of(spellings: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(spellings, key=len, reverse=True))) or "(?!)"


def starts_of(spellings: Iterable[str]) -> set[str]:
    return {spelling[:end] for spelling in spellings for end in range(1, len(spelling))}
