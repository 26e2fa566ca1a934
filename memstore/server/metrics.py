"""Prometheus metrics. No label holds a name or any other text from the store."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

_GAUGES = {
    "bytes": "The store's size.",
    "sessions": "Sessions in the store.",
    "events": "Events in the store.",
    "events_to_compact": "Events that no summary covers yet.",
    "events_sealed": "Events in Parquet.",
    "pins": "Pins in force.",
    "notes": "Open notes.",
    "proposals": "Proposals that await an answer.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("memstore_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram("memstore_request_seconds", "Time to answer.", ["route"], registry=registry)
        self._summaries = Gauge("memstore_summaries", "Current summaries.", ["tier"], registry=registry)
        self._gauges = {name: Gauge(f"memstore_{name}", text, registry=registry) for name, text in _GAUGES.items()}

    def observe(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def render(self, status: dict[str, Any]) -> bytes:
        for name, gauge in self._gauges.items():
            gauge.set(status[name])
        for tier, count in status["summaries"].items():
            self._summaries.labels(tier).set(count)
        return generate_latest(self._registry)
