"""Prometheus metrics of the requests and of the served release."""

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from recmodels.serving.http.watcher import ReleaseWatcher

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, watcher: ReleaseWatcher) -> None:
        self._watcher, self.registry = watcher, CollectorRegistry()
        latencies = Histogram(
            "recmodels_request_seconds",
            "The time to answer a request.",
            ("route", "status"),
            registry=self.registry,
            buckets=LATENCY_BUCKETS,
        )
        self.get_latencies = cache(latencies.labels)
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        watcher, snapshot = self._watcher, self._watcher.snapshot
        yield GaugeMetricFamily(
            "recmodels_release_stale", "1 if the live release is not the served one.", watcher.is_stale
        )
        yield CounterMetricFamily(
            "recmodels_release_load_failures", "Failed loads of a release.", watcher.failure_count
        )
        if snapshot:
            description = snapshot.description
            labels = {
                "dataset": watcher.dataset.name,
                "release": description.release,
                "model": description.model,
            }
            yield InfoMetricFamily("recmodels_release", "The served release.", labels)
            yield GaugeMetricFamily(
                "recmodels_release_created_timestamp_seconds",
                "When the served release was published.",
                description.created.timestamp(),
            )
