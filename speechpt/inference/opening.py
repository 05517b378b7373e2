"""Open a checkpoint for torch, or an export for onnxruntime. An export imports no torch."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias, cast

from speechpt.backend.devices import Devices, OneCpu
from speechpt.backend.launch import launched
from speechpt.checkpoint.exports import is_export, open_export
from speechpt.errors import UserError
from speechpt.inference.onnx_engine import OnnxEngine
from speechpt.interop.exported import Exported

if TYPE_CHECKING:
    from speechpt.backend.base import Backend
    from speechpt.inference.engine import Engine
    from speechpt.interop.pretrained import Pretrained

    AnyModel: TypeAlias = Pretrained | Exported
    AnyEngine: TypeAlias = Engine | OnnxEngine


def devices_for(
    name: str, device: str | None, open_backend: Callable[[str | None], Devices], needs_torch: bool = False
) -> Devices:
    """Open the devices for the model of this name. Several ranks need torch, and so may a second model."""
    if not is_export(name) or needs_torch:
        return open_backend(device)
    if device not in (None, "cpu"):
        raise UserError(f"{name} is an ONNX export, which runs on the CPU. For {device}, name the model's own folder.")
    return open_backend("cpu") if launched().ranks > 1 else OneCpu()


def open_any(name: str, language: str | None = None) -> "AnyModel":
    if is_export(name):
        return open_export(name, language)
    from speechpt.tasks import open_model

    return open_model(name, language)


def open_engine(model: "AnyModel", devices: Devices, precision: str = "fp32", kernels: str = "auto") -> "AnyEngine":
    if isinstance(model, Exported):
        if precision != "fp32":
            raise UserError(f"{model.source} is an ONNX export, whose precision is fixed. Leave out {precision}.")
        return OnnxEngine(model)
    from speechpt.inference.engine import Engine

    return Engine(model, cast("Backend", devices), precision, kernels)


def with_torch(engine: "AnyEngine", model: "AnyModel") -> "Engine":
    """Return an engine that has features and a module, as an export's does not."""
    if isinstance(engine, OnnxEngine):
        raise UserError(f"{model.source} is an ONNX export, which only scores symbols. Name the model's own folder.")
    return engine
