"""Has a bundle speak the built-in sentences, as far as their codes."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from talkport.engines.bundle import Bundle
from talkport.engines.manifest import Voices
from talkport.engines.targets import open_engine
from talkport.errors import CheckpointError
from talkport.exporter.calibration.sentences import SENTENCES
from talkport.runtime.generation.request import Request
from talkport.runtime.generation.talker import TalkerRunner
from talkport.runtime.options import Sampling
from talkport.runtime.prompts.builder import PromptBuilder
from talkport.runtime.prompts.layout import Prompt
from talkport.types import Array

_TAKES, _FRAMES = 48, 96  # more tokens in all than most matrices have inputs


class Take(NamedTuple):
    prompt: Prompt
    steps: Array  # the codes that each step sampled: int32 [steps, codebooks]


def record_takes(bundle: Bundle, advance: Callable[[float], None]) -> list[Take]:
    """In batches that no clock decides, so that the codes are the same every time."""
    manifest, prompts, takes = bundle.manifest, PromptBuilder(bundle), []
    requests = (
        Request(manifest, prompts.build(text, None, **options), Sampling(seed=seed), _FRAMES)
        for seed, (text, options) in enumerate(itertools.islice(_scripts(manifest.voices), _TAKES))
    )
    with contextlib.closing(open_engine(bundle)) as engine, contextlib.closing(prompts.table):
        while rows := dict(enumerate(itertools.islice(requests, manifest.limits.max_batch))):
            _sample(TalkerRunner(engine, manifest, rows), rows)
            takes += [Take(r.prompt, np.array(r.steps)) for r in rows.values() if r.steps]
            advance(len(rows) / _TAKES)
    if not takes:
        raise CheckpointError(
            "The model stopped at once on every sentence, so it cannot be calibrated. "
            "Use --precision int8."
        )
    return takes


def _sample(talker: TalkerRunner, rows: dict[int, Request]) -> None:
    for row, request in rows.items():
        talker.reset(row)
        while request.prefill_left and not (request.finished or request.stopped):
            talker.prefill([row])
    while going := [row for row, r in rows.items() if not (r.finished or r.all_sampled)]:
        talker.step(going)
    for request in rows.values():
        if isinstance(request.outcome, BaseException):
            raise request.outcome


def _scripts(voices: Voices) -> Iterator[tuple[str, dict[str, str | None]]]:
    """Texts without end, each with options. The languages, speakers and layouts take turns."""
    languages = [name for name in SENTENCES if name in voices.languages] or list(SENTENCES)
    random = np.random.RandomState(0)
    for i in itertools.count():
        turn, language = i // len(languages), languages[i % len(languages)]
        text = SENTENCES[language][turn % len(SENTENCES[language])]
        if demo := voices.demo_voice:
            text = " ".join(random.choice(demo.words, demo.max_words)) + "."
        options = {
            "language": language if language in voices.languages else None,
            "speaker": voices.speakers[i % len(voices.speakers)] if voices.speakers else None,
            "layout": voices.layouts[turn % len(voices.layouts)],
        }
        yield text, options
