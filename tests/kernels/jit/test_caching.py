import os
import subprocess
import sys

import pytest

from sensorfit_service.runtime import warming

MODULE = """
from sensorfit_kernels.jit.compiling import kernel

@kernel
def scaled(x):
    return {factor} * x

print(scaled(7), "loaded" if scaled.stats.cache_hits else "compiled")
"""


def run(folder, factor=2, cache="cache", then=""):
    (folder / "module.py").write_text(MODULE.format(factor=factor))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / cache)}
    command = [sys.executable, "-B", "-c", f"import module\n{then}"]
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()


def test_a_damaged_file_is_compiled_again_and_unused_folders_go(tmp_path):
    assert run(tmp_path) == "14 compiled"
    (file,) = tmp_path.glob("cache/*/scaled-*")
    whole = file.read_bytes()
    for damaged in (b"", whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]):
        file.write_bytes(damaged)
        assert run(tmp_path) == "14 compiled"
    assert run(tmp_path, factor=3) == "21 compiled"
    for folder in (tmp_path / "cache").iterdir():
        os.utime(folder, (0, 0))
    assert run(tmp_path, then="from sensorfit_kernels.jit import caching; caching.remove_unused()") == "14 loaded"
    assert list((tmp_path / "cache").iterdir()) == [file.parent]


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    assert run(tmp_path, cache="module.py/cache") == "14 compiled"


def test_a_kernel_that_cannot_be_compiled_gives_its_cause(monkeypatch):
    def load(_):
        raise RuntimeError("no such instruction")

    monkeypatch.setattr(warming, "_load", load)
    with pytest.raises(warming.NotCompiled, match="'iva' cannot be compiled: RuntimeError: no such instruction"):
        warming.warm("iva")
