"""What Prometheus reads."""

from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from talkport.runtime.narrator import Narrator

_FIRST_AUDIO_SECONDS = 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 2, 5, 10, 30
_BATCH_SIZES = 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256


class Metrics:
    def __init__(self, narrator: Narrator, open_requests: Callable[[], int]) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        self.first_audio = prometheus.Histogram(
            "talkport_first_audio_seconds",
            "From a request's arrival to its first audio.",
            ["route"],
            buckets=_FIRST_AUDIO_SECONDS,
            registry=registry,
        )
        self.underruns = prometheus.Counter(
            "talkport_underruns",
            "Times that a real-time player would have run dry.",
            ["route"],
            registry=registry,
        )
        self.audio = prometheus.Counter("talkport_audio_seconds", "Made.", registry=registry)
        self.speeches = prometheus.Counter(
            "talkport_speeches", "By how they ended.", ["outcome"], registry=registry
        )
        prometheus.Gauge(
            "talkport_open_requests", "Speaking, waiting or uploading.", registry=registry
        ).set_function(open_requests)
        registry.register(_SchedulerLoad(narrator))
        prometheus.ProcessCollector(registry=registry)

    def text(self) -> bytes:
        return prometheus.generate_latest(self._registry)


class _SchedulerLoad(Collector):
    def __init__(self, narrator: Narrator) -> None:
        self._narrator = narrator

    def collect(self) -> Iterator[Metric]:
        load, rows = self._narrator.scheduler.load(), self._narrator.manifest.limits.max_batch
        yield GaugeMetricFamily("talkport_rows", "The bundle's largest batch.", rows)
        yield GaugeMetricFamily("talkport_rows_held", "Rows in use.", load.rows_held)
        yield GaugeMetricFamily("talkport_queued_requests", "Waiting for a row.", load.queued)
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
