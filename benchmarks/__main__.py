"""Every benchmark, or those named, each in a process of its own: python -m benchmarks [NAME ...]"""

import os
import platform
import subprocess
import sys
from pathlib import Path

FILES = sorted(Path(__file__).parent.glob("[a-z]*.py"))
ALL = [file.stem for file in FILES if "\ndef main(" in file.read_text(encoding="utf-8")]

if unknown := set(sys.argv[1:]) - set(ALL):
    sys.exit(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(ALL)}")
print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
subprocess.run([sys.executable, "-m", "sensorfit_service", "compile"], check=True, stdout=subprocess.DEVNULL)
failed = []
for name in sys.argv[1:] or ALL:
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"these did not finish: {', '.join(failed)}" if failed else 0)
