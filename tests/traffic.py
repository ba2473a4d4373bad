"""Random traffic through the batcher, one call at a time, checked against each request alone."""

import collections
import random
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from talkport.runtime.batcher import Batcher
from talkport.runtime.families.script import CLOSING_WORDS
from talkport.runtime.frames import FrameLoop, Request, frames_of
from talkport.runtime.live import Cancellation
from talkport.runtime.playhead import Playhead
from talkport.runtime.sampling import plan_draws
from talkport.runtime.task import Speaking
from tests.reference.recording import make_clip
from tests.support import seeded, snr


@dataclass
class Caller:
    task: Speaking
    cancellation: Cancellation
    unsent_words: list
    messages: list = field(default_factory=list)

    @classmethod
    def of(cls, rig, prompt, sampling, frames, live=False):
        request = Request(prompt, plan_draws(sampling, rig.manifest, frames), more_words=live)
        unsent = request.words[prompt.lead :] if live else []
        del request.words[len(request.words) - len(unsent) :]
        cancellation = Cancellation()
        task = Speaking(request, rig.manifest.audio, frames, cancellation, Playhead())
        return cls(task, cancellation, unsent)

    def send_word(self):
        if self.task.request.more_words:
            word, self.unsent_words = self.unsent_words[:1], self.unsent_words[1:]
            self.task.request.add_words(word, last=not word)

    @property
    def chunks(self):
        while not self.task.outbox.empty():
            self.messages.append(self.task.outbox.get())
        return [message for message in self.messages if isinstance(message, tuple)]


def _voices(rig):
    voices = [{"speaker": name} for name in rig.manifest.voices.speakers] or [{}]
    if cloning := rig.manifest.cloning:
        clips = (make_clip(n * cloning.sample_rate // 4, cloning.sample_rate) for n in (1, 2))
        voices += [{"reference": rig.cloner.clone(clip, "Me.", raw=True)} for clip in clips]
    return voices


def _prompt(rig, voices, rng):
    text = "Hello there. " * rng.choice([1, 2, 14])  # the longest is read in pieces
    layout = rng.choice(rig.manifest.voices.layouts)
    return rig.prompter.build(text, raw=True, layout=layout, **rng.choice(voices))


def _alone(rig, prompt, sampling, frames):
    """Codes, audio and whether it stopped, from the frame loop with no batcher."""
    audio, request = rig.manifest.audio, Request(prompt, plan_draws(sampling, rig.manifest, frames))
    codes = frames_of(rig.solo(request, frames + audio.lead_steps), audio)
    return codes, rig.decode(codes, 8, after=prompt), request.stopped


def check_traffic(rig, seed, requests=12):
    """Returns how often each situation came up."""
    rng, voices, seen = random.Random(seed), _voices(rig), collections.Counter()
    wishes = [
        (_prompt(rig, voices, rng), seeded(i, temperature=rng.uniform(0.5, 2)), rng.randint(1, 14))
        for i in range(requests)
    ]
    batcher = Batcher(rig.engine, rig.manifest, on_leave=lambda task: None)
    callers, tenants, step = [], collections.defaultdict(set), FrameLoop.step

    def watched(loop, rows):
        call = step(loop, rows)
        seen["batched"] += len(rows) > 1
        seen["padded"] += any(row not in batcher.rows for row in call.rows)
        seen["paused"] += any(row in batcher.rows and row not in rows for row in call.rows)
        return call

    with mock.patch.object(FrameLoop, "step", watched):
        while True:
            if len(callers) < requests and rng.random() < 0.2:
                prompt = (wish := wishes[len(callers)])[0]
                live = len(prompt.words) > prompt.lead + CLOSING_WORDS and rng.random() < 0.7
                callers.append(Caller.of(rig, *wish, live))
                batcher.add(callers[-1].task)
            for caller in callers:
                if rng.random() < 0.4:
                    caller.send_word()
            if callers and rng.random() < 0.05:
                rng.choice(callers[-4:]).cancellation.request()
            worked = batcher.run_next()
            assert not any(task.cancelled for task in batcher.rows.values())
            for row, task in batcher.rows.items():
                tenants[row].add(task)
            if not (worked or batcher.rows) and len(callers) == requests:
                break
    seen["reused"] = sum(len(tasks) - 1 for tasks in tenants.values())
    for caller, wish in zip(callers, wishes, strict=True):
        seen[_compare(caller, *_alone(rig, *wish))] += 1
    return seen


def _compare(caller, codes, audio, stopped):
    chunks, reasons = zip(*caller.chunks, strict=True) if caller.chunks else ((), (None,))
    assert not [message for message in caller.messages if isinstance(message, Exception)]
    got = [frame for chunk in chunks for frame in chunk.codes.tolist()]
    heard = np.concatenate([np.empty(0), *(chunk.audio for chunk in chunks)])
    if reasons[-1] is None:
        assert caller.task.cancelled
        codes, audio = codes[: len(got)], audio[: len(heard)]
    else:
        assert reasons[-1] == ("stop" if stopped else "max_frames")
    assert got == codes.tolist()
    assert len(heard) == len(audio) == 0 or snr(audio, heard) > 80
    return "finished" if reasons[-1] else "cancelled"


def check_seeds(rig, seeds):
    seen = sum((check_traffic(rig, seed) for seed in seeds), collections.Counter())
    assert seen.keys() == {"batched", "padded", "paused", "reused", "finished", "cancelled"}
