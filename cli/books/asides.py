"""What a chatbot's text has that is not said, found in a whole text so that it can be shown."""

import regex

from talkport.cli.books.book import Kind, Omissions
from talkport.runtime.text.markup import MarkupStripper, read_mark
from talkport.runtime.text.reasoning import ReasoningFilter

_KINDS: dict[str, Kind] = {"deleted": "deleted", "note": "note mark", "comment": "markup"}
_NOT_HTML = "formula", "display", "inline", "alias"
_SSML = regex.compile(r"speak|voice|break|prosody|emphasis|say-as|phoneme|answer|.*:.*")


def with_kept_asides(text: str, omissions: Omissions) -> str:
    """If none is to be kept they are only reported, since a model may have one's mark as a tag."""

    def read(mark: regex.Match[str]) -> str:
        group = mark.lastgroup or ""
        return omissions.take(_KINDS[group], mark[group]) if group in _KINDS else mark[0]

    kept = MarkupStripper(read=read).feed(_without_reasoning(text, omissions), last=True)
    return kept if omissions.keep else text


def without_chat_markup(text: str, omissions: Omissions) -> str:
    """Reasoning, LaTeX and SSML, which a parser of Markdown does not know."""

    def read(mark: regex.Match[str]) -> str:
        foreign = mark.lastgroup in _NOT_HTML or _SSML.fullmatch(mark["element"] or "")
        return read_mark(mark) if foreign else mark[0]

    return MarkupStripper(read=read).feed(_without_reasoning(text, omissions), last=True)


def _without_reasoning(text: str, omissions: Omissions) -> str:
    def read(words: str, unclosed: str) -> str:
        return f" {words} " if omissions.take("reasoning", words) else " "

    return ReasoningFilter(read=read).feed(text, last=True)
