"""Finding the columns that a user names in a header that spells them its own way."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from sensorfit.tables.selection import FileError

NODE = "{node}"
"""In a column's name, this stands for each sensor's name."""

_LISTED = 40


@lru_cache(4096)
def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def _without_units(name: str) -> str:
    return _letters(re.split(r"[(\[,]", name)[0])


# Pairs of how a header's cell and the wanted name are simplified, strictest first.
_COMPARISONS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str.strip),
    (str.casefold, str.casefold),
    (_letters, _letters),
    (_without_units, _letters),
]


def candidates(name: str, header: Sequence[str]) -> list[int]:
    """The columns that `name` may mean, under the strictest comparison that finds any."""
    if NODE in name:
        return list(_by_node(name, header).values())
    for simplify_cell, simplify_name in _COMPARISONS:
        wanted = simplify_name(name)
        if wanted and (found := [i for i, cell in enumerate(header) if simplify_cell(cell) == wanted]):
            return found
    return []


def _by_node(name: str, header: Sequence[str]) -> dict[str, int]:
    before, _, after = map(re.escape, name.partition(NODE))
    pattern = re.compile(rf"{before}(.+?){after}(?: *[(\[].*[)\]])?", re.IGNORECASE)
    return {found[1].strip(): i for i, cell in enumerate(header) if (found := pattern.fullmatch(cell))}


def node_columns(
    names: Sequence[str], header: Sequence[str], width: int, taken: Collection[int] = ()
) -> tuple[dict[str, list[int]], list[str]]:
    """For each node, its column for each of `names`. One without `NODE` serves all, and is no node's own.

    Also gives a note on the columns that fit a name but were left out.
    """
    shared = {name: find_column(name, header, width) for name in names if NODE not in name}
    free = ["" if i in taken or i in shared.values() else cell for i, cell in enumerate(header)]
    found = {name: _by_node(name, free) for name in names if NODE in name}
    nodes = [node for node in sorted(next(iter(found.values()))) if all(node in columns for columns in found.values())]
    words = _other_words(nodes, list(found))
    nodes = [node for node in nodes if node not in words]
    if not nodes:
        raise FileError(f"there is no node with a column for {' and '.join(map(repr, found))}; {_listing(header)}")
    chosen = {node: [shared[name] if name in shared else found[name][node] for name in names] for node in nodes}
    left = {i for columns in found.values() for i in columns.values()}.difference(*chosen.values())
    apart = {columns[word] for columns in found.values() for word in words}
    causes = {"their nodes lack another column": left - apart, "the nodes go by number": apart}
    return chosen, [
        f"left out, since {cause}: {', '.join(header[i] for i in sorted(columns)[:_LISTED])}"
        for cause, columns in causes.items()
        if columns
    ]


def _other_words(nodes: list[str], names: list[str]) -> list[str]:
    """Beside s1 and s2, 's{node}' does not mean the 'tation' of 'station'."""
    splits_a_word = all(re.search(rf"[^\W\d_]{NODE}|{NODE}[^\W\d_]", name) for name in names)
    words = [node for node in nodes if not re.search(r"\d", node)]
    return words if splits_a_word and any(map(str.isdigit, nodes)) else []


def is_position(name: str) -> bool:
    return re.fullmatch("[0-9]{1,9}", name) is not None


def find_column(name: str, header: Sequence[str], width: int) -> int:
    found = candidates(name, header)
    if len(found) == 1:
        return found[0]
    if found:
        choices = " or ".join(f"{i + 1} ({header[i]!r})" for i in found[:_LISTED])
        raise FileError(f"{name!r} could be column {choices}; give the column's number instead")
    if is_position(name) and 1 <= int(name) <= width:
        return int(name) - 1
    if not header:
        raise FileError(f"there is no header to find {name!r} in; give columns by number, from 1 to {width}")
    message = f"there is no column {name!r}"
    if "," in name and all(candidates(part, header) for part in name.split(",")):
        message += " (repeat the option for each column)"
    elif close := difflib.get_close_matches(name, header[:2000], n=1):
        message += f" (did you mean {close[0]!r}?)"
    raise FileError(f"{message}; {_listing(header)}")


def _listing(header: Sequence[str]) -> str:
    names = [cell for cell in header if cell]
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return f"the columns are {', '.join(map(repr, names[:_LISTED]))}{more}"
