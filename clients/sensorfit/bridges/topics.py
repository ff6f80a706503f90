"""MQTT topics: patterns that name a level, the filters that cover them, and names written as a level."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest
from urllib.parse import quote

from sensorfit.protocol.errors import BadRequest

_WILDCARDS = {"+": "[^/]*", "{node}": "(?P<node>[^/]*)", "{field}": "(?P<field>[^/]*)"}


class Pattern:
    """A topic filter in which `{node}` and `{field}` each match a level, as `+` does."""

    def __init__(self, text: str) -> None:
        levels = text.split("/")
        fixed = levels[:-1] if levels[-1] == "#" else levels
        stray = any(level not in _WILDCARDS and re.search("[+#{}]", level) for level in fixed)
        if not text or stray or not text.isprintable() or max(map(levels.count, ("{node}", "{field}"))) > 1:
            raise BadRequest(
                f"topic {text!r}: +, {{node}} and {{field}} each stand for a whole level, the last two at most once, "
                "and # comes last, as in 'sensors/{node}/#'"
            )
        if levels[0] == "$share":
            raise BadRequest(f"topic {text!r}: a shared subscription would take a node's readings out of order")
        self.text = text
        self.has_node, self.has_field = "{node}" in levels, "{field}" in levels
        self.filter = ["+" if level in _WILDCARDS else level for level in levels]
        start = "/".join(_WILDCARDS.get(level, re.escape(level)) for level in fixed)
        rest = "" if fixed is levels else "(?:/.*)?" if fixed else ".*"
        self.match = re.compile(start + rest, re.DOTALL).fullmatch


def filters(patterns: Iterable[Pattern]) -> list[str]:
    """Filters that cover the patterns and do not overlap, since a broker may send a copy for each one that matches."""
    apart: list[list[str]] = []
    for pattern in patterns:
        levels = pattern.filter
        while other := next((other for other in apart if _cover(levels, other)), None):
            apart.remove(other)
            levels = _cover(levels, other)
        apart.append(levels)
    return ["/".join(levels) for levels in apart]


def _cover(first: list[str], second: list[str]) -> list[str]:
    """The narrowest filter that covers both, or nothing if no topic matches both."""
    levels: list[str] = []
    for pair in zip_longest(first, second):
        if "#" in pair:
            return [*levels, "#"]
        if None in pair or (pair[0] != pair[1] and "+" not in pair):
            return []
        levels.append(pair[0] if pair[0] == pair[1] else "+")
    return levels


@lru_cache(maxsize=2**16)
def as_level(name: str) -> str:
    """A node's name as one level. A wildcard or a control character in a topic makes a broker hang up."""
    return "".join(each if each.isprintable() and each not in "/+#%" else quote(each, safe="") for each in name)
