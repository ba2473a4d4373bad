"""From messages to a `Conversation`, and from a reply's tokens back to text."""

import collections
import hashlib
import importlib.util
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from talkport.engines.bundle import ThinkerBundle
from talkport.errors import InputError, TalkportError
from talkport.runtime.audio.clips import check_finite, read_samples
from talkport.runtime.chat.audio import AudioPreprocessor
from talkport.runtime.chat.conversation import Conversation, Media, turn_ends
from talkport.runtime.chat.images import ImagePreprocessor
from talkport.runtime.chat.messages import Attachment, Find, Message
from talkport.runtime.chat.parser import TAGS, THINK
from talkport.runtime.chat.template import Template
from talkport.runtime.chat.tools import Tool, to_json
from talkport.runtime.media.channels import to_mono
from talkport.runtime.media.containers import decode_sound
from talkport.runtime.media.images import as_shown, open_image
from talkport.runtime.media.video import open_video
from talkport.runtime.prompts.builder import CHARACTERS_PER_TOKEN, read_text_files
from talkport.types import Array

_LIBRARIES = {"minijinja": "minijinja", "PIL": "Pillow"}
_SHORTEST_SOUND = 0.05  # seconds
_MEDIA_KEPT = 16  # decoded, since every turn of a conversation brings its earlier files again


def check_libraries() -> None:
    if missing := [
        name for module, name in _LIBRARIES.items() if not importlib.util.find_spec(module)
    ]:
        raise TalkportError(
            f"Chatting needs {' and '.join(missing)}. Install talkport with its [chat] extra."
        )


class Prompter:
    """Any thread may use it."""

    def __init__(self, bundle: ThinkerBundle) -> None:
        self.manifest = manifest = bundle.manifest
        tokenizer, self.table = read_text_files(bundle)
        self.encode, self.vocabulary = tokenizer.encode, self.table.vocabulary
        with np.load(bundle.folder / manifest.chat) as stored:
            ids = stored["control_ids"].tolist()
            controls = dict(zip(stored["controls"].tolist(), ids, strict=True))
            self._template = Template(stored["template"].item(), controls)
            # A fine-tune may have made them special, and such a token is stored without a text.
            self._tags = {controls[tag]: tag.encode() for tag in TAGS if tag in controls}
            self._bytes, self._starts = stored["token_bytes"], stored["token_starts"]
            self.sounds, self.images = (
                AudioPreprocessor(manifest, stored["mel_filters"]),
                ImagePreprocessor(manifest),
            )
        self._kept: collections.OrderedDict[object, Media] = collections.OrderedDict()
        self._keeping = threading.Lock()

    def embed(self, tokens: Array) -> Array:
        return self.table.lookup(tokens)

    def spell(self, token: int) -> bytes:
        """In UTF-8, of which a token may be part of a character."""
        start, end = self._starts[token : token + 2]
        return self._tags.get(token) or bytes(self._bytes[start:end])

    def reply_start(self, tokens: Array) -> tuple[int, str]:
        """Where a prompt's reply starts, and the reasoning that its template has begun it with."""
        ends = turn_ends(tokens, self.manifest.ids.stops)
        for start in range(ends[-1] if ends else len(tokens), len(tokens)):
            if (text := b"".join(map(self.spell, tokens[start:]))).startswith(THINK.encode()):
                return start, text.decode(errors="replace")
        return len(tokens), ""

    def conversation(
        self,
        messages: Sequence[Message],
        find: Find,
        *,
        audio_in_video: bool,
        tools: Sequence[Tool] = (),
        scope: bytes = b"",
    ) -> Conversation:
        """Decoded media are reused only within a `scope`."""
        parts = [part for message in messages for part in message.parts]
        context = self.manifest.limits.context
        calls = [call for message in messages for call in message.tool_calls]
        texts = [part for part in parts if isinstance(part, str)] + list(map(to_json, tools))
        texts += [m.reasoning for m in messages] + [call.name + call.arguments for call in calls]
        characters, pieces = sum(map(len, texts)), len(messages) + len(calls) + len(parts) // 8
        self._check_fits(characters // CHARACTERS_PER_TOKEN + pieces)
        tokens = self._template.lay_out(messages, self.encode, tools)
        attachments = [part for part in parts if isinstance(part, Attachment)]
        ids = self.manifest.ids
        kinds = {ids.audio: "audio", ids.image: "image", ids.video: "video"}
        if [kinds[token] for token in tokens if token in kinds] != [a.kind for a in attachments]:
            raise InputError("The model's chat template has no place for some of these media.")

        def expanded() -> Iterator[int | Media]:
            length, left = len(tokens), iter(attachments)
            for token in tokens:
                self._check_fits(length)  # before each file, so that the rest are not decoded
                if token in kinds:
                    media = self._media(next(left), find, audio_in_video, context - length, scope)
                    length += len(media) - 1
                yield media if token in kinds else token
            self._check_fits(length)

        return Conversation.join(expanded())

    def _check_fits(self, tokens: int) -> None:
        if tokens >= (context := self.manifest.limits.context):
            raise InputError(
                f"The conversation is at least {tokens:,} tokens, but this bundle's context holds "
                f"{context:,} with the reply. Shorten it, or export with a larger --context."
            )

    def _media(
        self, attachment: Attachment, find: Find, with_sound: bool, room: int, scope: bytes
    ) -> Media:
        """With more tokens than there is `room` for, it may be cut."""
        source = attachment.read(find)
        if not isinstance(source, bytes):
            return self._from_memory(attachment, source, room)
        key = scope, attachment.kind, with_sound, hashlib.sha256(source).digest()
        if not (media := self._kept.get(key)):
            media = self._from_file(attachment, source, with_sound, room)
        with self._keeping:
            if len(media) <= room:
                self._kept[key] = media
                self._kept.move_to_end(key)
            if len(self._kept) > _MEDIA_KEPT:
                self._kept.popitem(last=False)
        return media

    def _from_file(self, attachment: Attachment, data: bytes, with_sound: bool, room: int) -> Media:
        name, sounds, images = attachment.name, self.sounds, self.images
        if attachment.kind == "image":
            return images.image(as_shown(open_image(data, name), name), name)
        longest = room / sounds.tokens_per_second + 1
        if attachment.kind == "audio":
            if (samples := decode_sound(data, name, sounds.sample_rate, longest)) is None:
                raise InputError(f"{name} has no sound.")
            return self._sound(samples, name, room)
        video = images.video(open_video(data, name, images.longest_video), room)
        samples = decode_sound(data, name, sounds.sample_rate, longest) if with_sound else None
        if samples is None or len(samples) < _SHORTEST_SOUND * sounds.sample_rate:
            return video
        return images.with_sound(video, self._sound(samples, name, room))

    def _from_memory(self, attachment: Attachment, source: object, room: int) -> Media:
        import soxr
        from PIL.Image import Image

        name = attachment.name
        if attachment.kind == "image" and isinstance(source, Image):
            return self.images.image(as_shown(source, name), name)
        if attachment.kind == "audio" and isinstance(source, tuple):
            audio, rate = read_samples(source, name)
            audio = to_mono(audio[: int(rate * (room / self.sounds.tokens_per_second + 1))])
            own_rate = self.sounds.sample_rate
            return self._sound(
                audio if rate == own_rate else soxr.resample(audio, rate, own_rate), name, room
            )
        other = {"image": ", a PIL image", "audio": ", (samples, rate)"}.get(attachment.kind, "")
        raise InputError(
            f"{name} is of the type {type(source).__name__}. "
            f"Give a path, bytes{other} or a data URL."
        )

    def _sound(self, samples: Array, name: str, room: int) -> Media:
        seconds, longest = (
            len(samples) / self.sounds.sample_rate,
            room / self.sounds.tokens_per_second,
        )
        if seconds < _SHORTEST_SOUND:
            raise InputError(f"{name} lasts {seconds:.2g} s, but it must last {_SHORTEST_SOUND} s.")
        if seconds > longest:
            raise InputError(
                f"{name} is longer than the {longest:.0f} s of sound that this bundle's "
                "context has room for. Shorten it, or export with a larger --context."
            )
        check_finite(samples, name)
        return self.sounds.media(samples)
