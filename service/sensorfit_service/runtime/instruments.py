"""The process's own counts, which `/metrics` serves. No label takes a value that a caller chooses."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

from sensorfit.protocol.messages import Ack
from sensorfit_service.engine.admission import Answer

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

_OUTCOMES = [*map(SAMPLES.labels, ("accepted", "rejected")), *map(MESSAGES.labels, ("new", "duplicate", "refused"))]


class Counts:
    """One network's samples since it was loaded. They count for the process too."""

    def __init__(self) -> None:
        self.accepted = self.rejected = 0

    def add(self, answers: list[Answer]) -> None:
        acks = [answer for answer in answers if isinstance(answer, Ack)]
        new = [ack for ack in acks if not ack.duplicate]
        accepted, rejected = sum([ack.accepted for ack in new]), sum([len(ack.rejected) for ack in new])
        self.accepted += accepted
        self.rejected += rejected
        counts = accepted, rejected, len(new), len(acks) - len(new), len(answers) - len(acks)
        for counter, count in zip(_OUTCOMES, counts, strict=True):
            if count:
                counter.inc(count)
