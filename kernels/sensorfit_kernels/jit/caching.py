"""Compiled kernels on disk, found by the text of their source.

Numba's own cache misses an edit to a callee in another file, is lost when the package moves, and ends the process on a
damaged file. Here each module has a folder named after its text and that of the kernel modules which it imports, and a
file whose checksum fails is compiled again.
"""

import hashlib
import os
import pickle
import re
import shutil
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

UNUSED_SECONDS = 7 * 86400
"""A folder that no process has loaded from for this long belongs to another version, and is removed."""

_KERNEL_IMPORT = re.compile(r"^from sensorfit_kernels\.([\w.]+) import (\w+(?:, \w+)*)?", re.MULTILINE)
_PACKAGE = Path(__file__).parents[1]
_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_path("sensorfit"))
_CHECKSUM_BYTES = 32


def _fingerprint(source: Path) -> str:
    """A hash of a source file and of the kernel modules that it imports, however indirectly."""
    sources = [source]
    for path in sources:
        sources += [imported for imported in _read(path)[1] if imported not in sources]
    setting = repr((sys.version_info[:2], numba.__version__, bool(numba.config.BOUNDSCHECK)))
    return hashlib.sha256("".join([setting, *(_read(path)[0] for path in sources)]).encode()).hexdigest()[:16]


@cache
def _read(source: Path) -> tuple[str, list[Path]]:
    text = source.read_text(encoding="utf-8")
    modules = (f"{home}/{name}" for home, names in _KERNEL_IMPORT.findall(text) for name in ("", *names.split(", ")))
    paths = dict.fromkeys((_PACKAGE / module.replace(".", "/")).with_suffix(".py") for module in modules)
    return text, [path for path in paths if path.is_file() and path != Path(__file__)]


@cache
def _folder(source: str) -> Path:
    folder = _CACHE / _fingerprint(Path(source))
    with suppress(OSError):
        os.utime(folder)
    return folder


def remove_unused() -> None:
    for folder in _CACHE.glob("[0-9a-f]" * 16):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > UNUSED_SECONDS:
                shutil.rmtree(folder)


class NotCached(Exception):
    pass


class _OnlyCached(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def on_start(self, _: event.Event) -> None:
        if threading.get_ident() == self._thread:
            raise NotCached

    def on_end(self, _: event.Event) -> None:
        pass


def only_cached() -> AbstractContextManager[Any]:
    """Within it, a kernel that this thread would have to compile raises `NotCached`."""
    listening: AbstractContextManager[Any] = event.install_listener("numba:compile", _OnlyCached())
    return listening


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A file for each signature of one function. Where nothing can be written, each process compiles for itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._py_func, self._enabled = repr(function), function, True
        self._impl = object.__new__(CompileResultCacheImpl)  # only to serialise: it would look for a folder of its own
        self._impl._lineno = function.__code__.co_firstlineno

    @property
    def cache_path(self) -> str:
        return str(_folder(self._py_func.__code__.co_filename))

    def _file(self, signature: Any, codegen: Any) -> Path:
        key = repr((self._py_func.__module__, self._impl._lineno, self._index_key(signature, codegen)))
        return Path(self.cache_path, f"{self._py_func.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}")

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # all that compiled code needs; Numba would import its whole compiler
        try:
            stored = self._file(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() != stored[:_CHECKSUM_BYTES]:
            return None
        return self._impl.rebuild(context, pickle.loads(stored[_CHECKSUM_BYTES:]))

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        file, content = self._file(signature, compiled.codegen), dumps(self._impl.reduce(compiled))
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            partial = file.with_suffix(f".{uuid.uuid4().hex}")
            partial.write_bytes(hashlib.sha256(content).digest() + content)
            partial.replace(file)
