"""A file or standard input, plain or compressed, as blocks of whole lines."""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from pathlib import Path
from typing import IO, Any, NamedTuple

from xopen import xopen

from sensorfit.tables.columns import candidates
from sensorfit.tables.selection import FileError, Selection

BLOCK_CHARACTERS = 2**22
LONGEST_LINE = 2**22
LINES_IN_A_CELL = 100
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x19\xff]")


class Block(NamedTuple):
    content: Any
    """Whole lines, or a batch of Arrow's."""
    position: int
    """Bytes of the file that have been read."""


class Source:
    """An input that can be read more than once. What comes through a pipe is kept in a temporary file."""

    def __init__(self, path: Path, name: str, resources: ExitStack) -> None:
        piped = str(path) == "-"
        self.label = "standard input" if piped else str(path)
        self.name = name
        """Of its node, where no column names one."""
        self.form = ""
        self.resources = resources
        with self.errors():
            if piped or not path.is_file():
                pipe = sys.stdin.buffer if piped else resources.enter_context(path.open("rb"))
                with (path := self._temporary()).open("wb") as file:
                    shutil.copyfileobj(pipe, file)
            self.stored = path
            self.size = path.stat().st_size
            with path.open("rb") as file:
                self.signature = file.read(256)

    def _temporary(self) -> Path:
        return Path(self.resources.enter_context(tempfile.TemporaryDirectory(prefix="sensorfit-")), "input")

    def converted(self, form: str, name: str) -> "Source":
        """A source under the same label, whose text the caller writes."""
        other = copy(self)
        other.form, other.name, other.stored = form, name, self._temporary()
        return other

    def refuse_binary(self, selection: Selection) -> None:
        with _library_errors(), self.stored.open("rb") as stored, xopen(stored, "rb", threads=0) as file:
            head = file.read(4096)
        wide = head.startswith((b"\xff\xfe", b"\xfe\xff")) or re.fullmatch(rb"\0?([\t-\r -\xfd]\0)+.?", head)
        head = re.sub(rb"\0+", b"\0", head)  # a logger that loses power leaves a run of these
        if not wide and not re.search("16|32", selection.encoding) and 20 * len(_NOT_TEXT.findall(head)) > len(head):
            raise FileError(
                "this is a binary file of a kind that cannot be read; the kinds are text, XLSX, XLS, ODS, Parquet, "
                "EDF, BDF, XDF, WAV, NPZ and BrainVision (give its .vhdr), of which only text may be compressed"
            )

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Say which file an error is about."""
        try:
            yield
        except (FileError, OSError) as error:
            raise FileError(f"{self.label}: {getattr(error, 'strerror', None) or error}") from error

    def blocks(self, selection: Selection, skip_lines: int = 0, characters: int | None = None) -> Iterator[Block]:
        """The text, with every kind of line end as a line feed. No block ends inside a quoted cell."""
        with (
            _library_errors(f"{selection.prefix}encoding"),
            self.stored.open("rb") as stored,
            xopen(stored, "rt", threads=0, encoding=selection.encoding) as lines,
        ):
            for _ in range(skip_lines):
                lines.readline(LONGEST_LINE)
            while text := lines.read(characters or BLOCK_CHARACTERS):
                text += _rest_of_line(lines)
                unclosed = '"' in text and text.count('"') % 2 == 1
                for _ in range(LINES_IN_A_CELL if unclosed else 0):
                    text += (line := _rest_of_line(lines))
                    if line.count('"') % 2:
                        break
                yield Block(text, stored.tell())


@contextmanager
def _library_errors(option: str = "") -> Iterator[None]:
    try:
        yield
    except (UnicodeError, LookupError) as error:
        raise FileError(
            f"the text cannot be decoded ({error}); name its encoding, as in {option} cp1252 "
            f'(Excel on Windows) or {option} utf-16 ("Unicode text")'
        ) from error
    except Exception as error:  # each decompressor has a class of its own
        raise FileError(str(error)) from error


def _rest_of_line(lines: IO[str]) -> str:
    line = lines.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise FileError(f"a line is longer than {LONGEST_LINE:,} characters, so this is not a table of text")
    return line


def chosen_parts(noun: str, names: list[str], likely: Sequence[int], selection: Selection) -> Sequence[int]:
    """The sheets or streams that were asked for, or else the only likely one."""
    if not names:
        raise FileError(f"there is no {noun} with values")
    found = [candidates(name, names) for name in selection.parts] or [list(likely)]
    if not all(found) or (not selection.parts and len(likely) > 1):
        raise FileError(f"choose a {noun} with {selection.prefix}{noun}, or repeat it: {', '.join(map(repr, names))}")
    return sorted({i for each in found for i in each})
