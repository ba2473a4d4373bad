"""What Prometheus reads."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import ClientDisconnect

from talkport import Synthesizer
from talkport.runtime.audio.clock import PlaybackClock
from talkport.runtime.serving import metrics
from talkport.runtime.serving.http.errors import api_error

_BATCH_SIZES = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256


class Metrics:
    """One server's registry."""

    def __init__(self, tts: Synthesizer, open_requests: Callable[[], int]) -> None:
        prometheus.disable_created_metrics()  # for the whole process: the library has no other way  # type: ignore[no-untyped-call]
        self._registry = registry = prometheus.CollectorRegistry()
        self._first_audio = prometheus.Histogram(
            *metrics.FIRST_AUDIO, ["route"], buckets=metrics.FIRST_AUDIO_BUCKETS, registry=registry
        )
        self._underruns = prometheus.Counter(*metrics.UNDERRUNS, ["route"], registry=registry)
        self._audio = prometheus.Counter("talkport_audio_seconds", "Made.", registry=registry)
        speeches = prometheus.Counter(*metrics.SPEECHES, ["outcome"], registry=registry)
        self._speeches = {outcome: speeches.labels(outcome) for outcome in metrics.OUTCOMES}
        prometheus.Gauge(
            "talkport_open_requests", "Speaking, waiting or uploading.", registry=registry
        ).set_function(open_requests)
        registry.register(_SchedulerLoad(tts))
        prometheus.ProcessCollector(registry=registry)

    def deliver(self, clock: PlaybackClock, route: str, seconds: float) -> None:
        """Move `clock` on by a chunk, and note how that went."""
        first, underruns = not clock.started, clock.underruns
        clock.deliver(seconds)
        if first and clock.first_audio is not None:
            self._first_audio.labels(route).observe(clock.first_audio)
        self._underruns.labels(route).inc(clock.underruns - underruns)
        self._audio.inc(seconds)

    def note_outcome(self, outcome: metrics.Outcome) -> None:
        self._speeches[outcome].inc()

    @contextlib.contextmanager
    def counting_failure(self) -> Iterator[None]:
        """Counts a speech that this block refuses or fails, and raises that as an `ApiError`."""
        try:
            yield
        except (ClientDisconnect, asyncio.CancelledError):
            self.note_outcome("cancelled")
            raise
        except Exception as error:
            refusal = api_error(error)
            self.note_outcome(refusal.outcome)
            raise refusal from None

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)


class _SchedulerLoad(Collector):
    def __init__(self, tts: Synthesizer) -> None:
        self._tts = tts

    def collect(self) -> Iterator[Metric]:
        status = self._tts.status()
        yield GaugeMetricFamily("talkport_rows", "The bundle's largest batch.", status.rows)
        yield GaugeMetricFamily(*metrics.ROWS_HELD, status.rows_held)
        yield GaugeMetricFamily(*metrics.QUEUED, status.queued)
        steps = status.batch_sizes
        buckets = [
            (str(float(most)), sum(count for size, count in steps.items() if size <= most))
            for most in _BATCH_SIZES
        ]
        yield HistogramMetricFamily(
            "talkport_batch_size",
            "Requests in each step.",
            buckets=[*buckets, ("+Inf", sum(steps.values()))],
            sum_value=sum(size * count for size, count in steps.items()),
        )
