"""From a segment's text to the talker's input, for any family."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from talkport.engines.bundle import Bundle, ThinkerBundle
from talkport.errors import InputError, first_line
from talkport.runtime.options import SpeechOptions
from talkport.runtime.prompts import find_family
from talkport.runtime.prompts.layout import NO_TEXT, MoreText, Prompt, PromptInputs, Tokens
from talkport.runtime.prompts.table import TextTable
from talkport.runtime.text.checks import BASE_SECONDS, BUDGET, check_text
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.languages import language_code, language_name
from talkport.runtime.text.packed import PackedTokenizer
from talkport.runtime.text.segments import TextSegment
from talkport.runtime.text.tags import Tags
from talkport.runtime.text.tokenizer import Tokenizer
from talkport.runtime.voices.voice import Reference
from talkport.types import Array
from talkport.warnings import ignore

Name = TypeVar("Name", bound=str)

CHARACTERS_PER_TOKEN = 32  # far above any real text's, so that huge input fails before tokenising
_TOKEN_SECONDS = 1.0  # about twice what a word, or a pair of CJK characters, takes


class PromptBuilder:
    """Holds a bundle's tokenizer, text embedding table and family."""

    def __init__(self, bundle: Bundle, lookup: Callable[[Array], Array] | None = None) -> None:
        """`lookup` gives text tokens' vectors, in place of the bundle's own table."""
        self.manifest = bundle.manifest
        tokenizer, self.table = read_text_files(bundle)
        self.family, self.vocabulary = find_family(bundle, tokenizer), self.table.vocabulary
        self.encode, self.tags = tokenizer.encode, tokenizer.tags
        self._lookup = lookup or self.table.lookup

    def inputs(self, options: SpeechOptions, reference: Reference | None = None) -> PromptInputs:
        """`options`, checked against the model, with no text yet."""
        voices = self.manifest.voices
        language = None if options.language is None else language_name(str(options.language))
        instruct = self.tidy(options.instruct, "instruction", options.raw)
        if instruct and not voices.instructions:
            ignore("This model takes no instructions", "the instruction", "instructions")
            instruct = ""
        if language is not None and len(voices.languages) == 1:
            invented_for = reference and reference.language
            used = options.normalize or (invented_for and invented_for == language_code(language))
            if language.strip().casefold() != voices.languages[0] and not used:
                ignore("This model goes by the text", "the language", "language")
            language = None
        return PromptInputs(
            text="",
            speaker=self.choose_speaker(options.speaker),
            language=_choose("language", language, voices.languages) or voices.languages[0],
            instruct=instruct,
            layout=_choose("layout", options.layout, voices.layouts) or voices.layouts[0],
            reference=reference,
            raw=options.raw,
        )

    def build(self, text: str, reference: Reference | None = None, **options: Any) -> Prompt:
        """One prompt for all of `text`, exactly as it is."""
        options.setdefault("raw", True)
        inputs = self.inputs(SpeechOptions(**options), reference)
        return self.embed_inputs(replace(inputs, text=text))

    def embed_inputs(self, inputs: PromptInputs) -> Prompt:
        prompt = self.embed_prompt(self.family.lay_out(inputs), BUDGET.seconds(inputs.text))
        if (reference := inputs.reference) and reference.codec_state:
            return replace(
                prompt, codec_start=len(reference.codes), codec_state=reference.codec_state
            )
        return prompt

    def embed_more(self, more: TextSegment) -> MoreText:
        seconds = BUDGET.seconds(more.text) + _TOKEN_SECONDS * len(more.tokens)
        embeds = self.embed(more.tokens or self.encode(more.text))
        return MoreText(embeds, seconds, last=more.pause is not None)

    def has_words(self, text: str) -> bool:
        """A row of stars between scenes is only a pause, and so is an emoji."""
        words = self.family.speaker_tag.sub("", text)
        return any(map(str.isalnum, words)) or self.tags.occur_in(words)

    def check_length(self, text: object, what: str) -> str:
        return check_text(text, what, self.manifest.limits.context * CHARACTERS_PER_TOKEN)

    def tidy(self, text: str | None, what: str, raw: bool) -> str:
        text = self.check_length("" if text is None else text, what)
        return text if raw else clean(text)

    def choose_speaker(self, speaker: str | None) -> str | None:
        voices = self.manifest.voices
        if speaker is not None and not voices.speakers:
            ignore("This model has no named speakers", "the speaker", "speaker")
            return None
        return _choose("speaker", speaker, voices.speakers) or voices.default_speaker

    def embed_prompt(self, tokens: Tokens, seconds: float) -> Prompt:
        audio, context = self.manifest.audio, self.manifest.limits.context
        taken = len(tokens.positions) + audio.lead_steps
        # Of the trailing text, the first tokens share positions and the last is padding.
        if (length := taken + max(len(tokens.trailing_text) - tokens.lead - 1, 0)) >= context:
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
            self.embed(tokens.trailing_text),
            tokens.lead,
            context - taken,
            BASE_SECONDS + seconds,
            tokens.shared,
        )

    def embed(self, tokens: Sequence[int]) -> Array:
        vectors = np.array(self._lookup(np.maximum(np.array(tokens, int), 0)), np.float32)
        vectors[np.equal(tokens, NO_TEXT)] = 0
        return vectors


def read_text_files(bundle: Bundle | ThinkerBundle) -> tuple[Tokenizer, TextTable]:
    folder, files = bundle.folder, bundle.manifest.text
    tags = Tags(bundle.manifest.tags or {})
    try:
        tokenizer = (
            PackedTokenizer.read(folder / files.packed_tokenizer, tags)
            if files.packed_tokenizer
            else Tokenizer((folder / files.tokenizer).read_text("utf-8"), tags)
        )
        return tokenizer, TextTable(folder / files.table, bundle.guard(files.table))
    except ValueError as error:
        raise bundle.damaged(f"its text files do not load ({first_line(error)})") from error


def _choose(what: str, name: str | None, known: tuple[Name, ...]) -> Name | None:
    if name is None:
        return None
    for candidate in known:
        if candidate.casefold() == str(name).strip().casefold():
            return candidate
    raise InputError(f"Unknown {what} {str(name)[:60]!r}. Choose from: {', '.join(known)}.")
