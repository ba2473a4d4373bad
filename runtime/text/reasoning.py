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


class ReasoningFilter:
    """A block that never ends is text, unless it came first: then it is reasoning that was cut off.

    What `is_tag` of the speech model opens no block.
    """

    def __init__(self, is_tag: Callable[[str], bool]) -> None:
        self._is_tag, self._begun = is_tag, False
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
            return " ", end + len(_ENDS[tag])
        if len(text) < limit and not last:
            return None
        if len(text) < limit and not self._begun:
            warn(f"The text is all reasoning, as its {tag} is never closed. Nothing is spoken.")
            return " ", len(text)
        return text[opening.start() : limit], min(limit, len(text))
