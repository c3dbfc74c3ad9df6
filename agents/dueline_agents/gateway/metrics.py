"""The gateway's metrics."""

import os
from typing import Final

from prometheus_client import REGISTRY, CollectorRegistry, Histogram, generate_latest, multiprocess

SHARED_FOLDER: Final = "PROMETHEUS_MULTIPROC_DIR"
"""The variable that makes several processes count together. It must be set before they start."""

REQUESTS: Final = Histogram(
    "dueline_gateway_request_seconds",
    "How long requests took to answer.",
    ["route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.25, 1, 5),
)


def exposition() -> bytes:
    if SHARED_FOLDER not in os.environ:
        return generate_latest(REGISTRY)
    multiprocess.MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
    return generate_latest(registry)
