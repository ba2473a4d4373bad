"""Every option of a request, declared once.

`tts-run`'s flags, the HTTP fields and Triton's inputs are all made from `OPTIONS`. So a new option
needs a line here, and the code that acts on it.
"""

import dataclasses
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from talkport.console import require
from talkport.engines.bundle import record_file
from talkport.engines.manifest import Layout
from talkport.errors import InputError
from talkport.runtime.audio.clips import Clip
from talkport.runtime.results import Aligns
from talkport.runtime.text.pronunciations import check_sayings
from talkport.runtime.voices.voice import Voice

if TYPE_CHECKING:
    from talkport.runtime.store import Project

TEXT_TIMEOUT = 30.0
SAYINGS = dict[str, str]


class Range(NamedTuple):
    """The numbers that an option takes, and how to say that in an error."""

    holds: Callable[[Any], bool]
    wording: str


@dataclass(frozen=True)
class Option:
    """How the commands and the servers present one option."""

    kind: Any  # str, int, float, bool, a Literal, SAYINGS, or Path, which no server takes
    help: str
    range: Range | None
    default: Any


def _option(kind: Any, help: str, range: Range | None = None, default: Any = None) -> Any:
    return dataclasses.field(
        default=default, metadata={"option": Option(kind, help, range, default)}
    )


_SEED = Range(lambda x: 0 <= x < 2**64, "a whole number from 0 to 2**64 - 1")
_TEMPERATURE = Range(lambda x: 0 <= x <= 100, "a number from 0 to 100")
_TOP_K = Range(lambda x: x >= 0, "a whole number, or 0 for no limit")
_TOP_P = Range(lambda x: 0 < x <= 1, "above 0 and at most 1")
_PENALTY = Range(lambda x: 0.01 <= x <= 100, "from 0.01 to 100")
_FRAMES = Range(lambda x: x >= 1, "a whole number of 1 or more")
_SPEED = Range(lambda x: 0.25 <= x <= 4, "from 0.25 to 4")
_SECONDS = Range(lambda x: x > 0, "above 0 seconds")


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How codes are sampled. None stands for the model's own default, or for a fresh seed.

    `temperature`, `top_k`, `top_p` and `repetition_penalty` act on the talker, and the
    `predictor_` options on the code predictor. `greedy` always takes the most likely code.
    """

    seed: int | None = _option(int, "Makes the speech repeatable.", _SEED)
    temperature: float | None = _option(float, "Of the talker, as are the next 3.", _TEMPERATURE)
    top_k: int | None = _option(int, "0 is no limit.", _TOP_K)
    top_p: float | None = _option(float, "1 is no limit.", _TOP_P)
    repetition_penalty: float | None = _option(float, "1 is no penalty.", _PENALTY)
    predictor_temperature: float | None = _option(
        float, "Of the code predictor, as are the next 2.", _TEMPERATURE
    )
    predictor_top_k: int | None = _option(int, "0 is no limit.", _TOP_K)
    predictor_top_p: float | None = _option(float, "1 is no limit.", _TOP_P)
    greedy: bool = _option(bool, "Always take the likeliest code. For comparisons.", default=False)

    def __post_init__(self) -> None:
        _check_ranges(self)


@dataclass(frozen=True, kw_only=True)
class SpeechOptions:
    """The keyword arguments of `Synthesizer.stream`, which every other way of speaking has too."""

    speaker: str | None = _option(str, "`talkport info` lists the speakers and languages.")
    language: str | None = _option(str, "A name or a code. By default the model goes by the text.")
    instruct: str | None = _option(
        str, "How to speak (Qwen3-TTS), the scene (Higgs v2), the user's turn (Omni)."
    )
    voice: Voice | str | os.PathLike[str] | None = _option(Path, "A file made by `talkport voice`.")
    ref_audio: Clip | None = _option(Path, "A clip whose voice to clone.")
    ref_text: str | None = _option(str, "What that clip says.")
    layout: str | None = _option(
        Layout, "Show the model the whole text first, or a token with each frame."
    )
    sampling: Sampling | None = None
    max_frames: int | None = _option(int, "Replaces the limit derived from the text.", _FRAMES)
    speed: float = _option(float, "From 0.25 to 4. The pitch stays as it is.", _SPEED, 1.0)
    plain: bool = _option(bool, "The text has no markup, so keep its marks.", default=False)
    pronounce: Mapping[str, str] | None = _option(SAYINGS, "Words, and what to say in their place.")
    pauses: bool = _option(bool, "Obey [pause 500ms] in the text.", default=False)
    normalize: bool = _option(
        bool, "Spell out numbers, dates, times, money and units.", default=False
    )
    fresh_voice: bool = _option(
        bool, "An invented voice is not kept from one segment to the next.", default=False
    )
    raw: bool = _option(
        bool, "No clean-up, splitting, padding, trimming or retries.", default=False
    )
    text_timeout: float = _option(
        float, "Seconds to wait for more of a text that is still arriving.", _SECONDS, TEXT_TIMEOUT
    )
    seed: dataclasses.InitVar[int | None] = None  # short for that of `sampling`

    def __post_init__(self, seed: int | None) -> None:
        _check_ranges(self)
        if not isinstance(self.sampling, Sampling | None):
            raise InputError(f"sampling is {self.sampling!r}, but it must be a talkport.Sampling.")
        if self.pronounce is not None:
            object.__setattr__(self, "pronounce", check_sayings(self.pronounce) or None)
        if self.raw and (self.pronounce or self.pauses or self.normalize):
            raise InputError(
                "raw leaves the text as it is, so it takes no pronounce, pauses or normalize."
            )
        if self.speed != 1:
            require("av", "Changing the speed")
        if not isinstance(self.ref_audio, tuple | None):
            require("av", "Reading an audio or video file")
        if seed is not None:
            sampling = dataclasses.replace(self.sampling or Sampling(), seed=seed)
            object.__setattr__(self, "sampling", sampling)

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """From any of `OPTIONS` by name, the sampling options among them."""
        sampling = {name: values[name] for name in values.keys() & _declared(Sampling)}
        others = {name: values[name] for name in values.keys() - sampling}
        return cls(**others, sampling=Sampling(**sampling))

    def to_flat(self) -> dict[str, Any]:
        """The reverse of `from_flat`, without the options that are at their defaults."""
        values = vars(self) | vars(self.sampling or Sampling())
        return {name: values[name] for name in OPTIONS if values[name] != OPTIONS[name].default}

    def with_speaker_for_voice(self, speakers: Iterable[str]) -> Self:
        """A `voice` that names no file may name a speaker."""
        voice = self.voice
        if self.speaker or not isinstance(voice, str | os.PathLike) or Path(voice).is_file():
            return self
        if (name := os.fspath(voice)).casefold() in map(str.casefold, speakers):
            return dataclasses.replace(self, speaker=name, voice=None)
        return self

    def for_digest(self) -> dict[str, Any]:
        """As they were spelled, with each file's contents. Stored speech is found by this."""
        given = self.to_flat()
        given.pop("text_timeout", None)
        for name in given.keys() & {"voice", "ref_audio"}:
            is_file = isinstance(given[name], str | os.PathLike) and Path(given[name]).is_file()
            given[name] = record_file(Path(given[name])).sha256 if is_file else None
        return given


@dataclass(frozen=True, kw_only=True)
class SpeakOptions(SpeechOptions):
    """The keyword arguments of `Synthesizer.speak`."""

    aligner: Aligns | None = None

    def __post_init__(self, seed: int | None) -> None:
        super().__post_init__(seed)
        if not isinstance(self.aligner, Aligns | None):
            raise InputError(f"aligner is {self.aligner!r}, but it must be a talkport.Aligner.")


@dataclass(frozen=True, kw_only=True)
class StreamOptions(SpeechOptions):
    """The keyword arguments of `Synthesizer.open`, which the program chooses and not its user."""

    retry: bool = False
    look_ahead: bool = False
    by_sentence: bool = False
    fixed_voice: bool = False
    project: "Project | None" = None


def _declared(options: Any) -> dict[str, Option]:
    return {f.name: f.metadata["option"] for f in dataclasses.fields(options) if f.metadata}


def _check_ranges(options: Sampling | SpeechOptions) -> None:
    for name, option in _declared(options).items():
        value = getattr(options, name)
        if option.range and value is not option.default:
            kind = numbers.Integral if option.kind is int else numbers.Real
            if not (isinstance(value, kind) and option.range.holds(value)):
                raise InputError(f"{name} is {value!r}, but it must be {option.range.wording}.")


OPTIONS = _declared(SpeechOptions) | _declared(Sampling)
# What a server takes from a client as it is. A path would name one of the server's own files.
REMOTE_OPTIONS = {
    name: option
    for name, option in OPTIONS.items()
    if option.kind is not Path and name != "ref_text"
}
