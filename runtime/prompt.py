"""From a request's words to the talker's input, for any family."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from talkport.engines.bundle import Bundle
from talkport.engines.engine import Array
from talkport.engines.errors import InputError, first_line, ignore
from talkport.runtime.families import find_family
from talkport.runtime.families.script import NO_TEXT, Script, Tokens
from talkport.runtime.text.checks import BASE_SECONDS, check_text, text_seconds
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.packed import PackedTokenizer
from talkport.runtime.text.tokenizer import Tokenizer
from talkport.runtime.voice import Reference

Name = TypeVar("Name", bound=str)

_CHARACTERS_PER_TOKEN = 32  # far above any real text's, so that huge input fails before tokenising


@dataclass(frozen=True)
class Prompt:
    embeds: Array  # float32 [tokens, width]
    codes: Array  # int32 [tokens, codebooks]; -1 where a token has none
    words: Array  # float32 [words, width]: one for each step's input, and the last repeats
    lead: int  # the first words are for that many of the last tokens
    room: int  # the frames that the context holds after it
    seconds: float  # how long it may take to say
    codec_start: int = 0  # frames that the codec goes on from, and its state after them
    codec_state: dict[str, Array] = field(default_factory=dict)


class Prompter:
    def __init__(self, bundle: Bundle, lookup: Callable[[Array], Array] | None = None) -> None:
        """`lookup` gives text tokens' vectors, in place of the bundle's own table."""
        self.manifest = manifest = bundle.manifest
        try:
            tokenizer = _read_tokenizer(bundle)
            table = np.load(bundle.folder / manifest.text.table, mmap_mode="r")
        except ValueError as error:
            raise bundle.damaged(f"its text files do not load ({first_line(error)})") from error
        self.family, self.vocabulary = find_family(bundle, tokenizer), len(table)
        self.encode = tokenizer.encode
        self._lookup = lookup or table.__getitem__

    def script(
        self,
        *,
        speaker: str | None = None,
        language: str | None = None,
        instruct: str | None = None,
        layout: str | None = None,
        reference: Reference | None = None,
        raw: bool = False,
    ) -> Script:
        """Checked options, with no text yet."""
        voices = self.manifest.voices
        instruct = self.tidy(instruct, "instruction", raw)
        if instruct and not voices.instructions:
            ignore("This model takes no instructions", "the instruction")
            instruct = ""
        if language is not None and len(voices.languages) == 1:
            if str(language).strip().casefold() != voices.languages[0]:
                ignore("This model goes by the text", "the language")
            language = None
        return Script(
            text="",
            speaker=self.choose_speaker(speaker),
            language=_choose("language", language, voices.languages) or voices.languages[0],
            instruct=instruct,
            layout=_choose("layout", layout, voices.layouts) or voices.layouts[0],
            reference=reference,
        )

    def build(self, text: str, **options: Any) -> Prompt:
        """One prompt for all of `text`, exactly as it is."""
        return self.embed_script(replace(self.script(**options), text=text))

    def embed_script(self, script: Script) -> Prompt:
        prompt = self.embed_prompt(self.family.lay_out(script), text_seconds(script.text))
        if (reference := script.reference) and reference.codec_state:
            return replace(
                prompt, codec_start=len(reference.codes), codec_state=reference.codec_state
            )
        return prompt

    def check_length(self, text: object, what: str) -> str:
        return check_text(text, what, self.manifest.limits.context * _CHARACTERS_PER_TOKEN)

    def tidy(self, text: str | None, what: str, raw: bool) -> str:
        text = self.check_length("" if text is None else text, what)
        return text if raw else clean(text)

    def choose_speaker(self, speaker: str | None) -> str | None:
        voices = self.manifest.voices
        if speaker is not None and not voices.speakers:
            ignore("This model has no named speakers", "the speaker")
            return None
        return _choose("speaker", speaker, voices.speakers) or voices.default_speaker

    def embed_prompt(self, tokens: Tokens, seconds: float) -> Prompt:
        audio, context = self.manifest.audio, self.manifest.limits.context
        taken = len(tokens.positions) + audio.lead_steps
        # Of the words, the first ones share positions and the last is padding.
        if (length := taken + max(len(tokens.words) - tokens.lead - 1, 0)) >= context:
            raise InputError(
                f"The prompt is {length} tokens, but this bundle's context holds {context} tokens "
                "and frames together. Shorten the text or clip, or use a larger --context."
            )
        codes = np.full((len(tokens.positions), audio.codebooks), -1, np.int32)
        embeds = self.embed([position.token for position in tokens.positions])
        for i, position in enumerate(tokens.positions):
            codes[i, : len(position.codes)] = position.codes
            if position.vector is not None:
                embeds[i] += position.vector
        # One slot stays unused, for the row to write to while it is paused.
        return Prompt(
            embeds,
            codes,
            self.embed(tokens.words),
            tokens.lead,
            context - taken,
            BASE_SECONDS + seconds,
        )

    def embed(self, tokens: Sequence[int]) -> Array:
        vectors = np.array(self._lookup(np.maximum(np.array(tokens, int), 0)), np.float32)
        vectors[np.equal(tokens, NO_TEXT)] = 0
        return vectors


def _read_tokenizer(bundle: Bundle) -> Tokenizer:
    files = bundle.manifest.text
    if files.packed_tokenizer:
        return PackedTokenizer.read(bundle.folder / files.packed_tokenizer)
    return Tokenizer((bundle.folder / files.tokenizer).read_text("utf-8"))


def _choose(what: str, name: str | None, known: tuple[Name, ...]) -> Name | None:
    if name is None:
        return None
    for candidate in known:
        if candidate.casefold() == str(name).strip().casefold():
            return candidate
    raise InputError(f"Unknown {what} {name!r}. Choose from: {', '.join(known)}.")
