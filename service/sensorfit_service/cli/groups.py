"""Options that several commands share, declared once as the fields of a dataclass."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

Command = Callable[..., None]


def with_group(group: type, without: str = "") -> Callable[[Command], Command]:
    """Show Typer the group's fields in place of a command's first parameter, which gets them as one.

    Those whose names match `without` are left out.
    """
    shared = [each for each in inspect.signature(group).parameters.values() if not re.fullmatch(without, each.name)]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            command(group(**{each.name: given.pop(each.name) for each in shared}), **given)

        own = list(inspect.signature(command).parameters.values())[1:]
        required = [each for each in own if each.default is each.empty]  # MODEL comes before FILE
        parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*required, *shared, *own[len(required) :])]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate
