"""Fast forms. Each is a subclass of one plain module that computes the same function from the same parameters.

A backend has a table of them, and `swap` puts them into a model. `tests/kernels/` holds each to its plain module.
"""

from collections.abc import Mapping

from torch import nn

Kernels = Mapping[type[nn.Module], type[nn.Module]]  # from a plain module's class to its fast form


def swap(model: nn.Module, kernels: Kernels) -> None:
    """Change the class of each plain module that has a fast form, and call the form's `set_up` if it has one."""
    for module in list(model.modules()):
        if fast := kernels.get(type(module)):
            module.__class__ = fast
            getattr(module, "set_up", lambda: None)()
