"""A file or standard input, plain or compressed, as blocks of whole lines."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from xopen import xopen

from sensorfit.tables.selection import FileError, Selection

BLOCK_CHARACTERS = 2**22
LONGEST_LINE = 2**22
LINES_IN_A_CELL = 100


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
        except (FileError, OSError) as error:
            raise FileError(f"{self.label}: {getattr(error, 'strerror', None) or error}") from error

    def blocks(self, selection: Selection, skip_lines: int = 0, characters: int | None = None) -> Iterator[Block]:
        """The text, with every kind of line end as a line feed. No block ends inside a quoted cell."""
        try:
            with self.stored.open("rb") as stored, xopen(stored, "rt", threads=0, encoding=selection.encoding) as lines:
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
        except (UnicodeError, LookupError) as error:
            option = f"{selection.prefix}encoding"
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
