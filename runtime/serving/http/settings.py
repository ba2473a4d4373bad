"""How a server is set up."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from talkport import Aligner
from talkport.runtime.serving.http.limits import Limits


@dataclass(frozen=True)
class Persona:
    """What a request gets where it gives none of its own."""

    voice: str | None = None
    language: str | None = None
    instructions: str | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    voices: Path
    limits: Limits
    api_key: str | None
    drain_seconds: float
    default: Persona
    aliases: Mapping[str, Persona] = field(default_factory=dict)  # by the name of a voice
    strict: bool = False  # what a request gives that has no meaning here is refused
    origins: tuple[str, ...] = ()  # of other sites' pages that may call it
    access_log: bool = True
    aligner: Aligner | None = None
