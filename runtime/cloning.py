"""From a clip, or a saved voice, to the reference that a request goes on from."""

import hashlib
import threading
from dataclasses import replace

import numpy as np

from talkport.engines.bundle import Bundle
from talkport.engines.encoder import Encoder
from talkport.engines.errors import InputError
from talkport.runtime.audio.clips import Clip, read_clip
from talkport.runtime.scheduler import Scheduler
from talkport.runtime.voice import Reference, unpack_voice

CANNOT_CLONE = "This model cannot clone a voice. Qwen3-TTS Base, Fish and Higgs models can."
# A model goes on with the clip's last sound. Silence gives it a clean start.
_PADDING_SECONDS = 0.5


class Cloner:
    def __init__(self, bundle: Bundle, scheduler: Scheduler, threads: int | None) -> None:
        self._manifest, self._scheduler = bundle.manifest, scheduler
        cloning = bundle.manifest.cloning
        self._encoder = cloning and Encoder(bundle, cloning.encoder, threads)
        self._latest: tuple[bytes, Reference] | None = None  # by a digest of its clip and text
        self._lock = threading.Lock()  # so that requests with one clip encode it once

    def clone(self, clip: Clip, text: str, *, raw: bool) -> Reference:
        cloning = self._manifest.cloning
        if not (cloning and self._encoder):
            raise InputError(CANNOT_CLONE)
        text = text if text.strip() else ""
        if not (text or cloning.has_speaker_vector):
            raise InputError("This model needs the transcript of the clip too.")
        audio = read_clip(clip, cloning.sample_rate, cloning.max_samples)
        if text and not raw:
            padding = int(_PADDING_SECONDS * cloning.sample_rate)
            audio = np.pad(audio, (0, padding))[: cloning.max_samples]
        digest = hashlib.sha256(text.encode() + audio.tobytes()).digest()
        with self._lock:
            if self._latest is None or self._latest[0] != digest:
                encoded = self._encoder.run(audio)
                reference = Reference(text, encoded["codes"], encoded.get("speaker"))
                self._latest = digest, self._primed(reference)
            return self._latest[1]

    def open(self, voice: object) -> Reference:
        manifest = self._manifest
        reference = unpack_voice(voice, manifest.source.name, manifest.fingerprint)
        codes, speaker, audio = reference.codes, reference.speaker, manifest.audio
        width = manifest.graphs["talker"].inputs[0].shape[-1]
        fits = codes.dtype == np.int32 and codes.shape[1:] == (audio.codebooks,)
        fits = fits and bool(((codes >= 0) & (codes < audio.code_counts)).all())
        if not (fits and (speaker is None or speaker.shape == (width,))):
            raise InputError("The voice does not fit this model. Make it again from its clip.")
        return self._primed(reference)

    def close(self) -> None:
        if self._encoder:
            self._encoder.close()

    def _primed(self, reference: Reference) -> Reference:
        """With the codec's state after its frames, unless it has one that fits this bundle."""
        if reference.speaker is None or not reference.text:
            return reference
        wanted = {s.name: (s.sized(1, 1), s.dtype) for s in self._manifest.graphs["codec"].state}
        if {n: (a.shape, a.dtype.name) for n, a in reference.codec_state.items()} == wanted:
            return reference
        if len(reference.codes) >= (context := self._manifest.limits.context):
            raise InputError(
                f"The voice has {len(reference.codes)} frames, but this bundle's context holds "
                f"{context}. Use a shorter clip or export with a larger --context."
            )
        return replace(reference, codec_state=self._scheduler.prime_codec(reference.codes))
