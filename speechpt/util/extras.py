"""Import a package that only one of speechpt's extras installs."""

from importlib import import_module
from types import ModuleType

from speechpt.errors import UserError


def import_extra(module: str, extra: str, needed_for: str) -> ModuleType:
    """Return the module, or raise an error that names the extra and its install command."""
    try:
        return import_module(module)
    except ImportError as error:
        raise UserError(
            f"{needed_for} needs the `{extra}` extra ({error}). In the checkout, run pip install '.[{extra}]'."
        ) from None
