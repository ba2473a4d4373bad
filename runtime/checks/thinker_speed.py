"""Measures a thinker and its encoders on this machine."""

import contextlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from talkport.engines.bundle import ThinkerBundle
from talkport.runtime.chat.conversation import Conversation, Media
from talkport.runtime.chat.model import Thinker
from talkport.runtime.chat.request import Event, TextRequest
from talkport.runtime.chat.stream import Chat
from talkport.runtime.generation.sampling import uniforms

_PROMPT_TOKENS, _SOUND_SECONDS, _PICTURE_SIDE = 128, 8, 16  # the last in tokens


@dataclass(frozen=True)
class ThinkerReport:
    """Medians over the runs, on random tokens and noise."""

    prefill_tokens_per_second: float
    decode_tokens_per_second: float  # over all requests
    audio_ms_per_second: float
    vision_ms_per_token: float


def bench_thinker(
    bundle: ThinkerBundle,
    threads: int | None,
    device: int | None,
    sizes: tuple[int, int, int],
    advance: Callable[[float], None],
) -> ThinkerReport:
    """`sizes` are the tokens in a run, the runs, and the requests at once."""
    (tokens, runs, concurrency), results = sizes, []
    with contextlib.closing(Thinker(bundle, None, threads, device, concurrency)) as thinker:
        for run in range(1 + runs):  # the first warms up
            first, _ = _generate(thinker, 1, 2 * run, 1)
            _, decode = _generate(thinker, max(tokens, 2), 2 * run + 1, concurrency)
            results.append((_prompt_length(thinker) / first, decode, *_encode(thinker, run)))
            advance(1 / (1 + runs))
    return ThinkerReport(*map(statistics.median, zip(*results[1:], strict=True)))


def _prompt_length(thinker: Thinker) -> int:
    return min(_PROMPT_TOKENS, thinker.manifest.limits.context // 2)


def _generate(thinker: Thinker, tokens: int, seed: int, requests: int) -> tuple[float, float]:
    """The seconds until every request has a token, and the tokens a second from then on."""
    manifest, chats, times = thinker.manifest, [], list[float]()
    words = uniforms(seed, requests * _prompt_length(thinker), 1) * thinker.prompter.vocabulary
    firsts, start = dict[int, float](), time.perf_counter()
    for i, prompt in enumerate(words.reshape(requests, -1).astype(int).tolist()):

        def note(event: Event, request: int = i) -> None:
            if isinstance(event, int):
                times.append(time.perf_counter())
                firsts.setdefault(request, times[-1])

        request = TextRequest(manifest, Conversation.join(prompt), manifest.sampling, i, tokens)
        request.stops, request.listeners = (), [note]
        chats.append(Chat(request, thinker.worker.submit, thinker.prompter.spell, None))
    for chat in chats:
        chat.result()
    begun = max(firsts.values())
    later = sum(moment > begun for moment in times)
    return begun - start, later and later / (times[-1] - begun)


def _encode(thinker: Thinker, seed: int) -> tuple[float, float]:
    prompter, manifest = thinker.prompter, thinker.manifest
    noise = np.random.default_rng(seed)
    sound = noise.uniform(-1, 1, _SOUND_SECONDS * prompter.sounds.sample_rate)
    tokens = min(_PICTURE_SIDE, int(manifest.graphs["vision"].largest[1] ** 0.5))
    side = 2 * manifest.media.patch_size * tokens
    frames = noise.integers(0, 256, (2, side, side, 3), np.uint8)

    def milliseconds(media: Media) -> float:
        start = time.perf_counter()
        with thinker.worker.turns:
            for call in media.calls:
                thinker.engine.encode(call.graph, call.inputs())
        return 1000 * (time.perf_counter() - start)

    audio = milliseconds(prompter.sounds.media(sound)) / _SOUND_SECONDS
    return audio, milliseconds(prompter.images.media(frames, manifest.ids.image)) / tokens**2
