"""What was read from a file, and what was skipped and why."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sensorfit.protocol.messages import Rejection

Progress = Callable[[str, int, int], None]
"""Told the stage of the work, how much of it is done, and of how much."""

_EXAMPLE_LENGTH = 60
_REJECTED = "rejected by the network"


@dataclass
class Account:
    label: str = ""
    form: str = ""
    """How the file was understood, in words."""
    rows: int = 0
    unlabelled: int = 0
    """Rows that were kept without a target."""
    incomplete: int = 0
    """Rows that were kept without some of their features."""
    skipped: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def skip(self, reason: str, count: int, example: str | None = None) -> None:
        if count:
            self.skipped[reason] += count
            if example is not None:
                self.examples.setdefault(reason, example[:_EXAMPLE_LENGTH])

    def reject(self, count: int, first: Sequence["Rejection"]) -> None:
        """Move rows that the network turned down from those that were used to those that were skipped."""
        self.rows -= count
        self.skip(_REJECTED, count)
        if first:
            self.examples.setdefault(_REJECTED, first[0].reason)

    def add(self, other: "Account") -> None:
        self.rows += other.rows
        self.unlabelled += other.unlabelled
        self.incomplete += other.incomplete
        for reason, count in other.skipped.items():
            self.skip(reason, count, other.examples.get(reason))

    def reasons(self) -> list[str]:
        return [
            f"{count:,} skipped: {reason}" + (f", such as {self.examples[reason]!r}" if reason in self.examples else "")
            for reason, count in self.skipped.most_common()
        ]

    def lines(self) -> list[str]:
        gaps = {"--d": self.unlabelled, "some --x": self.incomplete}
        kept = [f"{count:,} kept without a value for {option}" for option, count in gaps.items() if count]
        heading = f"{self.label}: {counted(self.rows, 'row')}" + (f" ({self.form})" if self.form else "")
        return [heading, *(f"  {line}" for line in [*self.reasons(), *kept, *self.notes])]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
