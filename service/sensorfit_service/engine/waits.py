"""How long the waiting samples have waited. It is not stored: waits start afresh after recovery."""

from collections import deque
from dataclasses import dataclass

SPANS_PER_WAIT = 16
"""Arrivals are timed in spans, so a wait runs out no sooner than `max_wait`, and at most a sixteenth later."""


@dataclass(slots=True)
class _Span:
    began: float
    ended: float
    arrivals: int  # how many samples had ever arrived when it ended


class Waits:
    def __init__(self) -> None:
        self._spans: deque[_Span] = deque()

    def note(self, now: float, oldest: int, arrivals: int, max_wait: float) -> None:
        """Samples number `oldest` to `arrivals` are the ones that may still wait; those not seen before came now."""
        spans = self._spans
        while spans and spans[0].arrivals <= oldest:
            spans.popleft()
        if arrivals > (spans[-1].arrivals if spans else oldest):
            if spans and now - spans[-1].began < max_wait / SPANS_PER_WAIT:
                spans[-1].ended, spans[-1].arrivals = now, arrivals
            else:
                spans.append(_Span(now, now, arrivals))

    def deadline(self, max_wait: float) -> float | None:
        return self._spans[0].ended + max_wait if self._spans else None

    def overdue(self, now: float, max_wait: float) -> int | None:
        """The arrivals whose wait has run out, if any has."""
        return max((span.arrivals for span in self._spans if span.ended + max_wait <= now), default=None)
