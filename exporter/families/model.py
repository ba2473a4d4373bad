"""What a family makes of a checkpoint. No weight has been read yet."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from talkport.engines.manifest import (
    AudioFormat,
    Filters,
    MediaFormat,
    SamplingDefaults,
    ThinkerIds,
    Voices,
)
from talkport.exporter.adapter import Adapter
from talkport.exporter.checkpoint import Checkpoint
from talkport.exporter.families.common.tokenizer import AddedToken
from talkport.exporter.layers.convolution import Conv
from talkport.exporter.source import Located, Needs
from talkport.exporter.stages.audio import AudioWeights
from talkport.exporter.stages.codec import CodecParts
from talkport.exporter.stages.encoder import EncoderParts
from talkport.exporter.stages.predictor import PredictorWeights
from talkport.exporter.stages.talker import TalkerWeights
from talkport.exporter.stages.thinker import ThinkerWeights
from talkport.exporter.stages.vision import VisionWeights
from talkport.exporter.weights import Weight

TEXT_BLOCK_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class BaseModel:
    """What a model that speaks and one that thinks both have."""

    family: str
    license: str
    checkpoints: Sequence[Checkpoint]  # that its weights were taken from
    adapter: Adapter | None = None  # that has been merged into the weights
    max_context: int
    tokenizer: dict[str, Any]  # the contents of a tokenizer.json
    tags: dict[str, tuple[int, ...]]  # the tokens that each spelling stands for
    text_table: Sequence[Weight]  # the decoder's input for each text token, in blocks of rows

    def weights_sha256(self) -> str:
        """Changes with any weight, and not with how it is stored or exported. It reads them all."""
        return hashlib.sha256(b"".join(part.digest() for part in self.checkpoints)).hexdigest()


@dataclass(frozen=True, kw_only=True)
class Model(BaseModel):
    talker: TalkerWeights
    predictor: PredictorWeights | None = None
    codec: CodecParts
    codec_source: Located | None = None  # in a family whose codec has a repository of its own
    encoder: EncoderParts | None = None
    bridge: Sequence[Weight] = ()  # from a thinker's hidden states: weight, bias, weight, bias
    prompt: dict[str, Any]
    sampling: SamplingDefaults
    voices: Voices

    def fingerprint(self) -> str:
        """Of a few weights. Stored voice files carry it, so its recipe is fixed."""
        # Only tensors that are stored as they are: computed ones differ in their last bits.
        samples = [self.talker.head, self.talker.decoder.layers[-1].output]
        if self.adapter:
            samples = [self.talker.decoder.norm]
        samples += [
            m.bias.weight for m in self.codec.back.modules() if isinstance(m, Conv) and m.bias
        ]
        return _digest(samples, self.adapter)

    @property
    def audio(self) -> AudioFormat:
        codec = self.codec
        return AudioFormat(
            sample_rate=codec.sample_rate,
            frame_samples=codec.clock.rate,
            code_counts=tuple(table.shape[0] for table in codec.tables),
            code_delays=self.talker.rules.code_delays(len(codec.tables)),
            delay_samples=codec.clock.delay,
            lookahead_frames=codec.lookahead_frames,
        )


@dataclass(frozen=True, kw_only=True)
class ThinkerModel(BaseModel):
    thinker: ThinkerWeights
    audio: AudioWeights
    vision: VisionWeights
    added_tokens: dict[str, AddedToken]  # by spelling; the tokenizer is without them
    template: str  # Jinja, from messages to a prompt
    ids: ThinkerIds
    media: MediaFormat
    sampling: Filters

    def fingerprint(self) -> str:
        decoder = self.thinker.decoder
        samples = [decoder.layers[-1].output, self.audio.projection]
        return _digest([decoder.norm] if self.adapter else samples, self.adapter)


def _digest(weights: Sequence[Weight], adapter: Adapter | None) -> str:
    values = b"".join(w.read().numpy().tobytes() for w in weights)
    return hashlib.sha256(values + (adapter.digest() if adapter else b"")).hexdigest()


@dataclass(frozen=True)
class Family:
    # Takes the checkpoint's folder, the codec's if the user gave one, and any adapter.
    read: Callable[[Path, Path | None, Adapter | None], Model]
    needs: Needs
