"""What a user asks to be read from a file, and how its doubtful points are settled."""

from dataclasses import dataclass
from typing import Literal

from sensorfit.protocol.errors import SensorfitError

Decimal = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]
Stamp = Literal["start", "middle", "end"]


class FileError(SensorfitError):
    """A file cannot be read as asked. The message names the cause and the way out."""


@dataclass(frozen=True)
class Selection:
    """Columns go by name, or by number from 1. Each field is the command-line option of the same name."""

    x: tuple[str, ...] = ()
    d: tuple[str, ...] = ()
    node: str | None = None
    time: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    encoding: str = "utf-8-sig"
    decimal: Decimal | None = None
    dates: DateOrder | None = None
    time_format: str | None = None
    timezone: str | None = None
    series: str | None = None
    value: str | None = None
    parts: tuple[str, ...] = ()
    """The sheets of a workbook, or the streams of an XDF file."""

    signals: bool = False
    """Whether `x` are channels. Then `d` may be among them, and they are found if none is named."""
    node_optional: bool = False
    """A file without the `node` column is one node."""
    prefix: str = "--"
    """How options are spelt in advice, where a reference file has its own."""

    @property
    def values(self) -> tuple[str, ...]:
        return (*self.x, *self.d)

    @property
    def columns(self) -> tuple[str, ...]:
        names = (None if self.node_optional else self.node), self.series
        return (*self.values, *self.time, *filter(None, names))
