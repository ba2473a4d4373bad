"""What an evaluation says: built-in sentences, a file's lines, or a list of Seed-TTS-eval's."""

import os
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from talkport.errors import InputError
from talkport.evaluation.words import as_read, without_tags
from talkport.runtime.options import SpeechOptions
from talkport.runtime.text.checks import check_text
from talkport.runtime.text.languages import language_code, language_name

DEMO = "demo"  # stands for a language: the demo voice's few words
_LONGEST = 2000  # characters, by default
_MOST = 100_000
_NAMED = re.compile(r'"?[\w./\\-]+"? *\|(?!>)')
_TABLES = ".csv", ".tsv", ".json", ".jsonl"
_BAR = re.compile(r"(?<!<)\|(?!>)")  # but not those of <|speaker:1|>
# By their number.
_FIELDS = {
    2: ("name", "text"),
    3: ("name", "text", "clip"),
    4: ("name", "clip_text", "clip", "text"),
    5: ("name", "clip_text", "clip", "text", "recording"),
}


@dataclass(frozen=True)
class Sentence:
    """With a `clip`, it is spoken in that voice."""

    name: str
    text: str
    clip: Path | None = None
    clip_text: str | None = None

    def options(self, common: SpeechOptions, **others: Any) -> dict[str, Any]:
        """Those to speak it with."""
        if self.clip:
            common = replace(common, ref_audio=self.clip, ref_text=self.clip_text)
        return vars(replace(common, **others))


def built_in(language: str) -> list[Sentence]:
    texts = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    if (code := DEMO if language == DEMO else language_code(language)) not in texts:
        known = ", ".join(language_name(code) for code in texts if code != DEMO)
        raise InputError(
            f"No sentences are built in for {language!r}. Give --sentences, or one of: {known}."
        )
    return [Sentence(str(number), text) for number, text in enumerate(texts[code or ""], 1)]


def read_sentences(text: str, origin: Path, longest: int = _LONGEST) -> list[Sentence]:
    """It is a list if most lines start with a name. Its clips are found from its own folder."""
    numbered = enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1)
    lines = {number: line for number, line in numbered if _has_text(line)}
    if not 1 <= len(lines) <= _MOST:
        raise InputError(f"{origin} has {len(lines):,} sentences. Give 1 to {_MOST:,}, one a line.")
    is_list = 2 * sum(bool(_NAMED.match(line)) for line in lines.values()) > len(lines)
    has_columns = origin.suffix.lower() in _TABLES or all("\t" in line for line in lines.values())
    if has_columns and not is_list:
        raise InputError(f"{origin} is a table. Save only its sentences, one a line, as a .txt.")
    sentences = []
    for number, line in lines.items():
        place = f"{origin}, line {number}"
        sentence = (
            _read_entry(line, origin.parent, place) if is_list else Sentence(str(number), line)
        )
        check_text(sentence.text, f"sentence of {place}", longest)
        if not any(map(str.isalnum, without_tags(as_read(sentence.text, plain=False)))):
            raise InputError(f"{place} has no words to say. Remove it.")
        sentences.append(sentence)
    return sentences


def _has_text(line: str) -> bool:
    """A rule or a code fence has none."""
    return any(map(str.isalnum, line)) and not line.startswith("```")


def _read_entry(line: str, folder: Path, place: str) -> Sentence:
    values = [re.sub(r'^"([^"]*)"$', r"\1", value.strip()) for value in _BAR.split(line)]
    if len(values) not in _FIELDS:
        raise InputError(
            f"{place} has {len(values) - 1} | signs, but the file is a list. Write the line "
            "as name|text, name|text|clip, or name|clip's text|clip|text."
        )
    fields = dict(zip(_FIELDS[len(values)], values, strict=True))
    clip = folder / fields["clip"].replace("\\", "/") if fields.get("clip") else None
    if clip and not os.path.isfile(clip):  # noqa: PTH113 (which takes any name, however long)
        raise InputError(f"{place} names the clip {str(clip)[:300]}, but there is no such file.")
    return Sentence(fields["name"], fields["text"], clip, fields.get("clip_text") or None)
