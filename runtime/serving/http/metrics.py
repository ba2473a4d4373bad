"""What Prometheus reads."""

from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from talkport.runtime.narrator import Narrator
from talkport.runtime.playhead import Playhead
from talkport.runtime.serving import metrics

_BATCH_SIZES = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256


class Metrics:
    def __init__(self, narrator: Narrator, open_requests: Callable[[], int]) -> None:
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
        registry.register(_SchedulerLoad(narrator))
        prometheus.ProcessCollector(registry=registry)

    def deliver(self, playhead: Playhead, route: str, seconds: float) -> None:
        """Move `playhead` on by a chunk, and note how that went."""
        first, underruns = not playhead.started, playhead.underruns
        playhead.deliver(seconds)
        if first and playhead.first_audio is not None:
            self._first_audio.labels(route).observe(playhead.first_audio)
        self._underruns.labels(route).inc(playhead.underruns - underruns)
        self._audio.inc(seconds)

    def note_outcome(self, outcome: metrics.Outcome) -> None:
        self._speeches[outcome].inc()

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)


class _SchedulerLoad(Collector):
    def __init__(self, narrator: Narrator) -> None:
        self._narrator = narrator

    def collect(self) -> Iterator[Metric]:
        load, rows = self._narrator.scheduler.load(), self._narrator.manifest.limits.max_batch
        yield GaugeMetricFamily("talkport_rows", "The bundle's largest batch.", rows)
        yield GaugeMetricFamily(*metrics.ROWS_HELD, load.rows_held)
        yield GaugeMetricFamily(*metrics.QUEUED, load.queued)
        steps = load.batch_sizes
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
