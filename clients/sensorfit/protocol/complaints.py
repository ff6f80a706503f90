"""Pydantic's validation errors as sentences for someone who writes JSON and has never heard of pydantic."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from sensorfit.protocol.bodies import Body
from sensorfit.protocol.limits import NAME_PATTERN, NETWORK_NAME, NETWORK_NAME_RULE

Problem = Mapping[str, Any]

_MOST_PROBLEMS = 50
_MOST_COMPLAINTS = 5

_BRANCH = re.compile(r"(list|dict|tuple|literal|union|nullable|function-\w+)\[.*\]|(constrained-)?(int|float|str|bool)")
_FORMS = {
    "bool_type": "true or false",
    "int_type": "an integer",
    "int_parsing": "an integer",
    "float_type": "a number",
    "float_parsing": "a number",
    "finite_number": "a finite number",
    "string_type": "a string",
    "list_type": "a list",
    "tuple_type": "a list",
    "dict_type": "an object",
    "model_type": "an object",
}
_SENTENCES = {
    "missing": "required, but missing",
    "extra_forbidden": "unknown field",
    "greater_than": "must be greater than {gt:g}",
    "greater_than_equal": "must be at least {ge:g}",
    "less_than": "must be less than {lt:g}",
    "less_than_equal": "must be at most {le:g}",
    "too_short": "has {actual_length} items, and needs at least {min_length:,}",
    "too_long": "has too many items; the most is {max_length:,}",
    "string_too_short": "must not be empty",
    "string_too_long": "has too many characters; the most is {max_length:,}",
}
_PATTERNS = {NAME_PATTERN: "must not hold a zero character", NETWORK_NAME: NETWORK_NAME_RULE}


def describe(problems: Iterable[Problem]) -> str:
    """One complaint for each of the first few faulty fields. The input is left out."""
    by_path: dict[tuple[str, ...], list[Problem]] = {}
    for problem in islice(problems, _MOST_PROBLEMS):
        path = tuple(str(part)[:80] for part in problem["loc"] if not _is_branch(str(part)))
        by_path.setdefault(path, []).append(problem)
    # A complaint about a field's inside shows which form was meant, and the other forms' complaints are noise.
    outer = {path[:length] for path in by_path for length in range(1, len(path))}
    lines = [(".".join(path), _complaint(found)) for path, found in by_path.items() if path not in outer]
    return "; ".join(f"{path}: {text}" if path else text for path, text in lines[:_MOST_COMPLAINTS])


def _is_branch(part: str) -> bool:
    """Whether this part of a path only says which form of a union pydantic tried."""
    return bool(_BRANCH.fullmatch(part)) or any(part == model.__name__ for model in Body.__subclasses__())


def _complaint(problems: list[Problem]) -> str:
    """Of the problems that one value has with each form of its field, the one that tells most."""
    forms = []
    for problem in problems:
        kind, context = problem["type"], problem.get("ctx", {})
        if kind in _FORMS or kind == "literal_error":
            forms.append(_FORMS.get(kind) or context["expected"])
        elif kind in _SENTENCES:
            return _SENTENCES[kind].format(**context)
        else:
            return str(_PATTERNS.get(context.get("pattern"), problem["msg"].removeprefix("Value error, ")))
    return f"give {' or '.join(dict.fromkeys(forms))}"
