"""Run exported speech models without PyTorch. These names are the whole public Python API."""

from talkport.api import export, load
from talkport.errors import (
    BundleError,
    BusyError,
    CheckpointError,
    EngineError,
    InputError,
    TalkportError,
    TalkportWarning,
)
from talkport.evaluation.aligner import Aligner
from talkport.runtime.chat.stream import Chat, ChatChunk, Reply
from talkport.runtime.chat.tools import ToolCall
from talkport.runtime.generation.loop import Status
from talkport.runtime.options import Sampling
from talkport.runtime.results import Chunk, Segment, Speech, Word
from talkport.runtime.store import Project
from talkport.runtime.stream import AsyncStream, Stream
from talkport.runtime.synthesizer import Synthesizer
from talkport.runtime.text.inbox import FLUSH
from talkport.runtime.voices.voice import Voice

__all__ = [
    "FLUSH",
    "Aligner",
    "AsyncStream",
    "BundleError",
    "BusyError",
    "Chat",
    "ChatChunk",
    "CheckpointError",
    "Chunk",
    "EngineError",
    "InputError",
    "Project",
    "Reply",
    "Sampling",
    "Segment",
    "Speech",
    "Status",
    "Stream",
    "Synthesizer",
    "TalkportError",
    "TalkportWarning",
    "ToolCall",
    "Voice",
    "Word",
    "export",
    "load",
]
