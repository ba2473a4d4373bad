"""Takes a chatbot's reasoning out of a text, as the text arrives."""

import re
from collections.abc import Callable

from talkport.runtime.text.tags import any_of, starts_of
from talkport.warnings import warn

_NAMES = "think thinking thought Thought reasoning reflection scratchpad seed:think"
_ENDS = {f"<{name}>": f"</{name}>" for name in _NAMES.split()} | {
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
# After a backtick, a tag is only being talked about.
_OPENING = re.compile(rf"(?<!`)(?:(?P<whole>{any_of(_ENDS)})|(?:{any_of(starts_of(_ENDS))})\Z)")
_LONGEST = 500_000  # characters in a block


def _unspoken(words: str, unclosed: str) -> str:
    """`unclosed` is the block's tag, if the text ends inside it."""
    if unclosed:
        warn(f"The text is all reasoning, as its {unclosed} is never closed. Nothing is spoken.")
    return " "


class ReasoningFilter:
    """A block that never ends is text, unless it came first: then it is reasoning that was cut off.

    What `is_tag` of the speech model opens no block. `read` gives what stands for one.
    """

    def __init__(
        self,
        is_tag: Callable[[str], bool] = lambda _: False,
        read: Callable[[str, str], str] = _unspoken,
    ) -> None:
        self._is_tag, self._read, self._begun = is_tag, read, False
        self._held = " "  # after the character before it

    def feed(self, fragment: str, *, last: bool = False) -> str:
        """`last` is for the very end, as a block must outlast a flush."""
        text, said, place = self._held + fragment, [], 1
        while True:
            opening = _OPENING.search(text, place)
            start = opening.start() if opening else len(text)
            said.append(text[place:start])
            self._begun = self._begun or bool(said[-1].strip())
            if not (opening and (block := self._block(opening, last))):
                self._held = text[start - 1 :]
                return "".join(said)
            words, place = block
            said.append(words)
            self._begun = self._begun or words != " "

    def _block(self, opening: re.Match[str], last: bool) -> tuple[str, int] | None:
        """What is said for it, and where it ends. None if more text must tell."""
        text, tag, limit = opening.string, opening[0], opening.start() + _LONGEST
        if not opening["whole"]:
            return (tag, opening.end()) if last else None
        if self._is_tag(tag):
            return tag, opening.end()
        if (end := text.find(_ENDS[tag], opening.end(), limit)) >= 0:
            return self._read(text[opening.end() : end], ""), end + len(_ENDS[tag])
        if len(text) < limit and not last:
            return None
        if len(text) < limit and not self._begun:
            return self._read(text[opening.end() :], tag), len(text)
        return text[opening.start() : limit], min(limit, len(text))
