"""What `--dry-run` prints: a book as it will be spoken, and what is left out. It needs no model."""

import collections
import itertools
import unicodedata
from collections.abc import Iterable, Iterator

from talkport.cli.books.book import KEEPABLE, Book, Kind, Omissions
from talkport.cli.books.sentences import Sentence, list_sentences
from talkport.cli.head_start import likely_seconds
from talkport.console import say
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.boundaries import SENTENCE
from talkport.runtime.text.cleaning import TAG, clean
from talkport.runtime.text.normalizing import normalizer
from talkport.runtime.text.pronunciations import Pronunciations
from talkport.runtime.text.rewriting import Rewriter

_LONGEST_SHOWN = 200  # characters of a script or a style sheet


def preview(book: Book, omissions: Omissions, options: SpeechOptions) -> Iterator[str]:
    rewriters = [Rewriter(Pronunciations(options.pronounce), "(?!)")] if options.pronounce else []
    rewriters += [Rewriter(normalizer(options.language), TAG)] if options.normalize else []

    def split(texts: Iterable[str]) -> Iterator[list[tuple[str, float]]]:
        for text in texts:
            for rewriter in rewriters:
                text = rewriter.feed(text, last=True)
            yield [(text.strip(), 0)] if any(map(str.isalnum, text)) else []

    sentences, last_pause = list_sentences(book, split, options, as_first=False)
    grouped = itertools.groupby(sentences, lambda sentence: sentence.chapter)
    chapters = {index + 1: list(group) for index, group in grouped}
    seconds = {n: sum(map(_seconds, own)) / options.speed for n, own in chapters.items()}
    titles = {n: f"{n}. {book.title_of(n - 1)}" for n in chapters}
    yield from [f"Title: {book.title}"] if book.title else []
    yield from [f"Author: {book.author}"] if book.author else []
    yield f"Length: about {_clock(sum(seconds.values()) + last_pause / options.speed)}"
    yield "\nChapters"
    yield from (f"{_clock(seconds[n]):>9}  {titles[n]}" for n in chapters)
    numbers = itertools.count(1)
    for n, own in chapters.items():
        yield f"\n{titles[n]}"
        yield from (f"{next(numbers):>9}  {sentence.segments[0]}" for sentence in own)
    yield from _left_out(omissions)


def _left_out(omissions: Omissions) -> Iterator[str]:
    by_kind = collections.defaultdict[Kind, list[str]](list)
    for kind, text in omissions.taken:
        by_kind[kind].append(" ".join(clean(text).split()))
    for kind, texts in by_kind.items():
        yield f"\nLeft out: {kind}"
        if kind == "markup":
            texts = [t[:_LONGEST_SHOWN] + "..." * (len(t) > _LONGEST_SHOWN) for t in texts]
        elif kind not in KEEPABLE:  # so there are many short ones
            texts = [" ".join(texts)]
        yield from (f"  {text}" for text in dict.fromkeys(texts))


def say_omissions(omissions: Omissions) -> None:
    """Those that a reader might have wanted to hear."""
    characters = collections.Counter[str]()
    for kind, text in omissions.taken:
        characters[kind] += sum(map(str.isalnum, text)) * (kind in KEEPABLE and kind != "pictures")
    if counts := ", ".join(f"{kind} ({n:,})" for kind, n in (+characters).most_common()):
        say(f"Letters left out: {counts}. --dry-run shows them, and --keep reads them.")


def _seconds(sentence: Sentence) -> float:
    """`likely_seconds` allows for the pause after a full stop."""
    text = unicodedata.normalize("NFC", sentence.segments[0])
    return likely_seconds(text) + max(sentence.pauses[0] - SENTENCE, 0)


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"
