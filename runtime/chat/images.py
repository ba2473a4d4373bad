"""From images and video frames to the vision encoder's calls, at sizes that it knows."""

import functools
import hashlib
import math
from typing import TYPE_CHECKING

import numpy as np

from talkport.engines.manifest import ThinkerManifest
from talkport.errors import InputError
from talkport.runtime.chat.conversation import EncoderCall, Media
from talkport.runtime.media.video import Video
from talkport.types import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_FRAME_RATE, _FEWEST_FRAMES = 2, 4  # at which a video is sampled
_SMALLEST_IMAGE_PIXELS = 56 * 56
# Tokens for a pair of frames: what a small one is scaled up to, and a large one down to. So that a
# video takes at most half of the context, a long one's are smaller still, down to the last figure.
_SMALL_PAIR, _LARGE_PAIR, _SMALLEST_PAIR = 128, 768, 32


class ImagePreprocessor:
    def __init__(self, manifest: ThinkerManifest) -> None:
        self._ids, self._format = manifest.ids, manifest.media
        self._side = 2 * manifest.media.patch_size  # of a token, in pixels
        self._most_tokens = manifest.graphs["vision"].largest[1]
        self._video_tokens = manifest.limits.context // 2
        self.longest_video = self._video_tokens // _SMALLEST_PAIR * 2 / _FRAME_RATE

    def image(self, image: "Image", name: str) -> Media:
        size = self._fit(
            *image.size, _SMALLEST_IMAGE_PIXELS / self._side**2, self._most_tokens, name
        )
        pixels = _resized(image, size)
        return self.media(np.broadcast_to(pixels, (2, *pixels.shape)), self._ids.image)

    def video(self, video: Video, room: int) -> Media:
        """One with more tokens than there is `room` for is refused at its first frame."""
        # Containers round their times, so a whole second may come out a little short.
        pairs = max(int(video.seconds * _FRAME_RATE + 0.01), _FEWEST_FRAMES) // 2
        most = min(_LARGE_PAIR, self._most_tokens, self._video_tokens // pairs)
        frames, size = [], None
        for image, aspect in video.frames(2 * pairs):
            width, least = image.width * aspect, min(_SMALL_PAIR, most // 2)
            size = size or self._fit(width, image.height, least, most, video.name)
            if (tokens := pairs * math.prod(size) // self._side**2) > room:
                raise InputError(
                    f"{video.name} takes {tokens:,} tokens, but this bundle's context has room for "
                    f"{room:,} more. Shorten the conversation, or export with a larger --context."
                )
            frames.append(_resized(image, size))
        return self.media(np.stack(frames), self._ids.video, video.seconds / pairs)

    def media(self, frames: Array, token: int, pair_seconds: float = 0) -> Media:
        """`frames` is uint8 [an even number, height, width, 3], in whole tokens."""
        pairs, rows, columns = len(frames) // 2, *(n // self._side for n in frames.shape[1:3])
        positions = np.indices((pairs, rows, columns), np.float32).reshape(3, -1).T
        positions[:, 0] = (
            positions[:, 0] * np.float32(pair_seconds) * self._format.positions_per_second
        )
        calls = [
            EncoderCall(
                "vision", functools.partial(self._inputs, frames[2 * i : 2 * i + 2]), places
            )
            for i, places in enumerate(np.arange(len(positions)).reshape(pairs, -1))
        ]
        digest = hashlib.sha256(repr((frames.shape, token)).encode() + frames.tobytes()).digest()
        span = float(positions.max() + 1)
        return Media(np.full(len(positions), token), positions, span, calls, digest)

    def with_sound(self, video: Media, sound: Media) -> Media:
        """Their tokens in order of time, between the two that enclose any sound."""
        positions = np.concatenate([video.positions, sound.positions])
        order = np.argsort(positions[:, 0], kind="stable")  # on a tie, the picture goes first
        places = np.argsort(order) + 1
        # Upstream goes on from whichever of the two ends later, and from its last stretch alone.
        is_sound = order >= len(video)
        last_stretch = order[np.flatnonzero(is_sound != is_sound[-1])[-1] + 1 :]
        end = positions[last_stretch].max() + 2
        tokens = np.concatenate([video.tokens, sound.tokens])[order]
        return Media(
            tokens=np.array([self._ids.audio_start, *tokens, self._ids.audio_end]),
            positions=np.array([[0] * 3, *positions[order] + 1, [end] * 3], np.float32),
            span=end + 1,
            calls=[
                *(call.at(places) for call in video.calls),
                *(call.at(places[len(video) :]) for call in sound.calls),
            ],
            digest=video.digest + sound.digest + order.tobytes(),
            in_order_for_talker=True,
        )

    def _fit(
        self, width: float, height: int, least: float, most: int, name: str
    ) -> tuple[int, int]:
        """The nearest width and height in whole tokens, with about `least` to `most` of them."""
        if not (width and height) or max(width / height, height / width) > 200:
            raise InputError(
                f"{name} is {width:.0f} x {height} pixels. "
                "One side may be at most 200 times the other."
            )
        sides = width, height
        counts = [round(side / self._side) for side in sides]
        if math.prod(counts) > most:
            scale = math.sqrt(width * height / (most * self._side**2))
            counts = [max(math.floor(side / scale / self._side), 1) for side in sides]
        elif math.prod(counts) < least:
            scale = math.sqrt(least * self._side**2 / (width * height))
            counts = [math.ceil(side * scale / self._side) for side in sides]
        columns, rows = (min(count, most // min(counts)) for count in counts)  # for a thin strip
        return columns * self._side, rows * self._side

    def _inputs(self, pair: Array) -> dict[str, Array]:
        size, (rows, columns) = self._format.patch_size, (n // self._side for n in pair.shape[1:3])
        mean, deviation = (
            np.array(v, np.float32) for v in (self._format.pixel_mean, self._format.pixel_deviation)
        )
        pixels = ((pair / np.float32(255) - mean) / deviation).reshape(
            2, rows, 2, size, columns, 2, size, 3
        )
        # To tokens, their patches, and then a patch's channel, time, y and x.
        patches = pixels.transpose(1, 4, 2, 5, 7, 0, 3, 6).reshape(rows * columns, 4, -1)
        grid = np.indices((2 * rows, 2 * columns), np.float32).reshape(2, rows, 2, columns, 2)
        places = grid.transpose(1, 3, 2, 4, 0).reshape(-1, 4, 2)
        return {"patches": patches, "places": np.concatenate([places, places / places[-1, -1]], 2)}


def _resized(image: "Image", size: tuple[int, int]) -> Array:
    from PIL.Image import Resampling

    return np.asarray(image.resize(size, Resampling.BICUBIC))
