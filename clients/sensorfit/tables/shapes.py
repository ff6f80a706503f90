"""Telling a user that a table is long or wide, when a column that was asked for is not in it."""

import re
from collections import Counter
from collections.abc import Sequence

from sensorfit.tables.columns import NODE, candidates, is_position
from sensorfit.tables.numbers import is_number
from sensorfit.tables.selection import Selection

_SERIES = ("entity_id", "statistic_id", "parameter", "variable", "series", "metric", "field", "measurement")
_VALUES = ("state", "value", "mean", "reading")


def shape_advice(header: Sequence[str], rows: Sequence[Sequence[str]], selection: Selection) -> str:
    """The end of a sentence, or nothing."""
    if selection.series or any(NODE in name for name in selection.values):
        return ""
    absent = [name for name in selection.columns if not is_position(name) and not candidates(name, header)]
    return _long(header, rows, selection, absent) or _wide(header, selection, absent)


def _long(header: Sequence[str], rows: Sequence[Sequence[str]], selection: Selection, absent: list[str]) -> str:
    used = {i for name in selection.columns for i in candidates(name, header)}
    columns = {
        header[i]: list(set(cells)) for i, cells in enumerate(zip(*rows, strict=True)) if i in range(len(header))
    }
    series = [name for name, cells in columns.items() if any(candidates(each, cells) for each in absent)]
    series += [header[i] for name in _SERIES for i in candidates(name, header) if i not in used]
    values = [header[i] for name in _VALUES for i in candidates(name, header)]
    values += [name for name, cells in columns.items() if header.index(name) not in used and any(map(is_number, cells))]
    if not series or not values or not set(absent) & set(selection.values):
        return ""
    return f"; the table looks long, with a row for each value, so add --series {series[0]!r} --value {values[0]!r}"


def _wide(header: Sequence[str], selection: Selection, absent: list[str]) -> str:
    patterns: Counter[str] = Counter()
    for cell in header:
        for name in absent:
            word = re.escape(name)
            if found := re.fullmatch(rf"({word}[\W_]+).+|.+?([\W_]{word})", cell, re.IGNORECASE):
                patterns[f"{found[1] or ''}{NODE}{found[2] or ''}"] += 1
        if numbered := re.fullmatch(r"(\D+)\d+(\D*)", cell):
            patterns[f"{numbered[1]}{NODE}{numbered[2]}"] += 1
    if max(patterns.values(), default=0) < 2:
        return ""
    advice = f"; if the table is wide, with a column for each sensor, write --x {patterns.most_common(1)[0][0]!r}"
    return advice + (" and leave out --node" if selection.node else "")
