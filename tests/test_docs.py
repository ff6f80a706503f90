"""Every example in the manual runs, page by page, against a real server.

`python`, `sh` and `js` blocks are run, a block with a title is written to that file, a `json` block with a kind is a
spec, and in a `console` block (commands that run until stopped, or need the reader's own things) options are checked.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest
import typer.main

from sensorfit.protocol.specs import parse_spec
from sensorfit_service.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
RUNNERS = {
    "python": [sys.executable, "-c"],
    "sh": ["bash", "-eo", "pipefail", "-c"],
    "js": ["node", "--input-type=module", "-e"],
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@each_page
def test_examples_run(page, server, tmp_path):
    text = page.read_text(encoding="utf-8").replace("127.0.0.1:8000", f"127.0.0.1:{server.port}")
    blocks = [block for block in BLOCK.findall(text) if block[0] in RUNNERS or block[1]]
    for tool in {"node" for language, *_ in blocks if language == "js"} | set(
        re.findall(r"^(curl) ", text, re.MULTILINE)
    ):
        if not shutil.which(tool):
            pytest.skip(f"an example needs {tool}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"SENSORFIT_URL": server.url, "PATH": path, "MPLBACKEND": "agg"}
    for (language, title), run in groupby(blocks, lambda block: block[:2]):
        code = "\n".join(block[2] for block in run)
        if title:
            (tmp_path / title).write_text(code, encoding="utf-8")
            continue
        ended = subprocess.run(
            [*RUNNERS[language], code], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert ended.returncode == 0, f"{code}\n{ended.stdout}\n{ended.stderr}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_specs_commands_and_links_exist(page):
    text = page.read_text(encoding="utf-8")
    for language, _, code in BLOCK.findall(text):
        if language == "json" and code.startswith('{"kind"'):
            parse_spec(json.loads(code))
        for line in re.findall(r"^\$ (?:\S+=\S+ )*\S*sensorfit (.*)", code.replace("\\\n", " "), re.MULTILINE):
            command, words = typer.main.get_command(app), shlex.split(line.split(" | ")[0], comments=True)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            options = {option for parameter in command.params for option in parameter.opts + parameter.secondary_opts}
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= options | {"--help"}, line
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", text)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text(encoding="utf-8")))
    assert listed == {page.name for page in PAGES[1:]}
