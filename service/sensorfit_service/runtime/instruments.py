"""The process's own counts, which `/metrics` serves. No label takes a value that a caller chooses."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

SAMPLES = Counter("sensorfit_samples", "Samples in new messages.", ["outcome"], registry=REGISTRY)
MESSAGES = Counter("sensorfit_messages", "Messages of samples that were answered.", ["outcome"], registry=REGISTRY)
REFUSALS = Counter("sensorfit_refusals", "Requests and handshakes that were refused.", ["code"], registry=REGISTRY)
STORE_FAILURES = Counter("sensorfit_store_failures", "Log entries that the store did not take.", registry=REGISTRY)
COMMIT_SECONDS = Histogram(
    "sensorfit_commit_seconds",
    "The time that a log entry takes to become durable.",
    buckets=(0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10),
    registry=REGISTRY,
)

_ACCEPTED, _REJECTED = (SAMPLES.labels(outcome) for outcome in ("accepted", "rejected"))
_NEW, _DUPLICATE, _REFUSED = (MESSAGES.labels(outcome) for outcome in ("new", "duplicate", "refused"))


def count_group(accepted: int, rejected: int, new: int, duplicate: int, refused: int) -> None:
    """Count the samples and messages of one commit."""
    _ACCEPTED.inc(accepted)
    _REJECTED.inc(rejected)
    _NEW.inc(new)
    _DUPLICATE.inc(duplicate)
    _REFUSED.inc(refused)
