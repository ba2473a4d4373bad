"""What one instance adds to Triton's own metrics, which know nothing of streams or rows."""

import threading
from collections.abc import Mapping
from typing import Any

import triton_python_backend_utils as pb_utils

from talkport.runtime.playhead import Playhead

_OUTCOMES = "finished", "cut", "cancelled", "refused", "busy", "failed"
_FIRST_AUDIO_BUCKETS = [0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 12.8]


class Metrics:
    def __init__(self, labels: Mapping[str, str]) -> None:
        self._families: list[Any] = []  # a metric dies with its family

        def family(kind: str, name: str, description: str) -> Any:
            kind = getattr(pb_utils.MetricFamily, kind)
            self._families.append(pb_utils.MetricFamily(f"talkport_{name}", description, kind))
            return self._families[-1]

        requests = family("COUNTER", "requests_total", "Requests that have ended, by outcome.")
        self._requests = {name: requests.Metric({**labels, "outcome": name}) for name in _OUTCOMES}
        self._rows_held = family("GAUGE", "rows_held", "Rows of the batch in use.").Metric(labels)
        self._queued = family("GAUGE", "queued_requests", "Waiting for a row.").Metric(labels)
        self._underruns = family(
            "COUNTER", "underruns_total", "Chunks that came after a listener had run dry."
        ).Metric(labels)
        self._first_audio = family(
            "HISTOGRAM", "first_audio_seconds", "From a request's arrival to its first audio."
        ).Metric(labels, _FIRST_AUDIO_BUCKETS)
        self._load = 0, 0
        self._lock = threading.Lock()  # two threads in one metric corrupt Triton's shared memory

    def note_load(self, rows_held: int, queued: int) -> None:
        with self._lock:
            if (rows_held, queued) != self._load:  # each setting is a call to Triton's process
                self._load = rows_held, queued
                self._rows_held.set(rows_held)
                self._queued.set(queued)

    def note_request(self, outcome: str, playhead: Playhead) -> None:
        with self._lock:
            if playhead.first_audio is not None:
                self._first_audio.observe(playhead.first_audio)
                self._underruns.increment(playhead.underruns)
            self._requests[outcome].increment(1)
