"""A file or standard input, plain or compressed, as blocks of whole lines."""

import bz2
import gzip
import io
import lzma
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile

from sensorfit.tables.selection import FileError

BLOCK_CHARACTERS = 2**22
LONGEST_LINE = 2**22
LINES_IN_A_CELL = 100

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


class Block(NamedTuple):
    text: str
    position: int
    """Bytes of the file that have been read."""


class Source:
    """An input that can be read more than once. What comes through a pipe is kept in a temporary file."""

    def __init__(self, path: Path, resources: ExitStack) -> None:
        piped = str(path) == "-"
        self.label = "standard input" if piped else str(path)
        self.path = Path("stdin") if piped else path
        with self.errors():
            if piped or not path.is_file():
                pipe = sys.stdin.buffer if piped else resources.enter_context(path.open("rb"))
                copy = resources.enter_context(tempfile.TemporaryDirectory(prefix="sensorfit-"))
                path = Path(copy, "input")
                with path.open("wb") as file:
                    shutil.copyfileobj(pipe, file)
            self.stored = path
            self.size = path.stat().st_size
            with path.open("rb") as file:
                self.signature = file.read(8)

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Say which file an error is about."""
        try:
            yield
        except (FileError, OSError, EOFError, UnicodeError, zlib.error, lzma.LZMAError, BadZipFile) as error:
            raise FileError(f"{self.label}: {getattr(error, 'strerror', None) or error}") from error

    def blocks(self, encoding: str, skip_lines: int = 0, characters: int | None = None) -> Iterator[Block]:
        """The text, with every kind of line end as a line feed. No block ends inside a quoted cell."""
        with self.stored.open("rb") as stored:
            unpack = next(
                (unpack for start, unpack in _DECOMPRESSORS.items() if self.signature.startswith(start)), None
            )
            try:
                lines = io.TextIOWrapper(unpack(stored) if unpack else stored, encoding=encoding, errors="replace")
            except LookupError:
                raise FileError(f"--encoding {encoding} is not known; try utf-8, cp1252 or utf-16") from None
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


def _rest_of_line(lines: IO[str]) -> str:
    line = lines.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise FileError(f"a line is longer than {LONGEST_LINE:,} characters, so this is not a table of text")
    return line
