"""What one instance adds to Triton's own metrics, which know nothing of streams or rows."""

import threading
from collections.abc import Mapping
from typing import Any

import triton_python_backend_utils as pb_utils

from talkport.runtime.audio.clock import PlaybackClock
from talkport.runtime.serving import metrics

_OPEN = metrics.Described("talkport_open_requests", "Speaking, or waiting for a row or for text.")


class Metrics:
    def __init__(self, labels: Mapping[str, str]) -> None:
        self._families: list[Any] = []  # a metric dies with its family

        def family(kind: str, described: metrics.Described) -> Any:
            kind = getattr(pb_utils.MetricFamily, kind)
            self._families.append(pb_utils.MetricFamily(*described, kind))
            return self._families[-1]

        speeches = family("COUNTER", metrics.SPEECHES)
        self._speeches = {
            outcome: speeches.Metric({**labels, "outcome": outcome}) for outcome in metrics.OUTCOMES
        }
        gauges = metrics.ROWS_HELD, metrics.QUEUED, _OPEN
        self._gauges = [family("GAUGE", gauge).Metric(labels) for gauge in gauges]
        self._underruns = family("COUNTER", metrics.UNDERRUNS).Metric(labels)
        first_audio = family("HISTOGRAM", metrics.FIRST_AUDIO)
        self._first_audio = first_audio.Metric(labels, list(metrics.FIRST_AUDIO_BUCKETS))
        self._load = 0, 0, 0
        self._lock = threading.Lock()  # two threads in one metric corrupt Triton's shared memory

    def note_load(self, rows_held: int, queued: int, open_requests: int) -> None:
        load = rows_held, queued, open_requests
        with self._lock:
            for gauge, before, value in zip(self._gauges, self._load, load, strict=True):
                if value != before:  # each setting is a call to Triton's process
                    gauge.set(value)
            self._load = load

    def note_outcome(self, outcome: metrics.Outcome, clock: PlaybackClock) -> None:
        with self._lock:
            if clock.first_audio is not None:
                self._first_audio.observe(clock.first_audio)
                self._underruns.increment(clock.underruns)
            self._speeches[outcome].increment(1)
