"""Call a command from Python, with its flags as keywords."""

import argparse
import difflib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from speechpt.errors import UserError, describe, error_with, status_of

T = TypeVar("T")


def call(
    parser: argparse.ArgumentParser,
    action: Callable[[argparse.Namespace], T],
    positional: Sequence[Any],
    options: Mapping[str, Any],
) -> T:
    """Check the arguments as the command does, and return the action's result. Bad input raises `UserError`.

    `valid_percent=0.1` stands for `--valid-percent 0.1`, and `device="tpu"` for `--tpu`.
    """

    def refuse(message: str) -> NoReturn:
        raise UserError(f"{message}. The keywords are the flags of `{parser.prog}`.")

    flags = {x.option_strings[0]: x for x in parser._actions if x.option_strings and x.dest != "help"}
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if flag not in flags:
            near = difflib.get_close_matches(flag, flags, n=1)
            refuse(f"there is no option {name}" + (f", but there is {flags[near[0]].dest}" if near else ""))
        if (name, value) == ("device", "tpu"):
            words.append("--tpu")
        elif flags[flag].nargs == 0:
            words += [flag] * bool(value)
        elif value is not None:
            if len(values := as_list(value)) != 1 and not isinstance(flags[flag].default, list):
                refuse(f"{name} takes one value, and not {value!r}")
            words += (f"{flag}={_text(x)}" for x in values)
    parser.error = refuse  # type: ignore[method-assign]
    try:
        return action(parser.parse_args([*words, *["--"] * bool(positional), *map(_text, positional)]))
    except OSError as error:
        raise error_with(status_of(error), describe(error)) from None


def as_list(value: Any) -> list[Any]:
    """Return several values, or one, as a list."""
    return list(value) if hasattr(value, "__iter__") and not isinstance(value, str | os.PathLike) else [value]


def _text(value: Any) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
