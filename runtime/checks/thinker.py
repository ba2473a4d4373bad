"""Runs a made-up conversation through a thinker's stages, for `verify` and the self-check."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from talkport.engines.interface import Engine
from talkport.engines.manifest import ENCODERS, Filters
from talkport.runtime.chat.conversation import Conversation, Media
from talkport.runtime.chat.prompter import Prompter
from talkport.runtime.chat.request import TextRequest
from talkport.runtime.chat.thinker import ThinkerRunner
from talkport.runtime.checks.replay import Comparison, compare_logits, compare_signal
from talkport.runtime.checks.sampling import TRIALS, could_sample
from talkport.runtime.generation.sampling import graph_filters, uniforms
from talkport.types import Array

# The last tokens of the probe, after each of which the logits are compared. Each is also a trial of
# the sampler.
STEPS = len(TRIALS)
_SOUND_SECONDS = 1.3  # a whole chunk and part of another

Results = dict[
    str, Array
]  # each encoder's features, and the "thinker"'s logits [STEPS, vocabulary]


def make_probe(prompter: Prompter) -> Conversation:
    """Noise as a sound and as a picture, among random tokens. It is longer than a page."""
    manifest, sounds = prompter.manifest, prompter.sounds
    side = 2 * manifest.media.patch_size

    def noise(seed: int, *shape: int) -> Array:
        return uniforms(seed, int(np.prod(shape)), 1).reshape(shape)

    sound = sounds.media(noise(0, int(_SOUND_SECONDS * sounds.sample_rate)) - 0.5)
    frames = (noise(1, 2, 2 * side, 3 * side, 3) * 256).astype(np.uint8)
    picture = prompter.images.media(frames, manifest.ids.image)
    words: list[int | Media] = (noise(2, 12 + STEPS) * prompter.vocabulary).astype(int).tolist()
    return Conversation.join([*words[:4], sound, *words[4:8], picture, *words[8:]])


def run_probe(engine: Engine, prompter: Prompter, rows: int = 1) -> tuple[Results, int]:
    """The results in the last of `rows`, and how many tokens it sampled wrongly.

    Nothing else may be using the engine.
    """
    probe, manifest = make_probe(prompter), prompter.manifest
    results = {c.graph: engine.encode(c.graph, c.inputs())["features"] for c in probe.calls}
    asked = len(probe.tokens) - STEPS + 1
    start = replace(probe, tokens=probe.tokens[:asked])
    requests = {row: TextRequest(manifest, start, Filters(0, 1, 1), 0, None) for row in range(rows)}
    runner, logits, wrong = ThinkerRunner(engine, prompter, requests), [], 0
    try:
        for step, (filters, uniform) in enumerate(TRIALS):
            for row, request in requests.items():
                request.tokens, request.outcome = probe.tokens[asked : asked + step].tolist(), None
                request.uniform[:] = uniform
                request.filters = graph_filters(filters, request.uniform)
                if not step:
                    runner.reset(row)
                    call = runner.prefill(row, asked)
            call = runner.step(requests) if step else call
            if isinstance(failure := request.outcome, BaseException):
                raise failure
            index = call.rows.index(rows - 1)
            logits.append(call.read("thinker_logits")[index])
            wrong += not could_sample(logits[-1], filters, call.arrays["token"][index, 0], uniform)
    finally:
        for row in requests:
            runner.release(row)
    return results | {"thinker": np.array(logits)}, wrong


def compare(expected: Mapping[str, Array], found: Results, max_error: float) -> list[Comparison]:
    least_decibels = -20 * np.log10(max_error)
    return [
        *(compare_signal(name, expected[name], found[name], least_decibels) for name in ENCODERS),
        compare_logits("thinker", expected["thinker"], found["thinker"], max_error),
    ]
