"""Open the backend for a device's name, or say why this machine cannot provide it."""

import ctypes
import logging
import os
import sys
import sysconfig
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata, util

import torch

from speechpt.backend import chips, cores
from speechpt.backend.base import Backend
from speechpt.backend.cards import unused_card
from speechpt.backend.cpu import CpuBackend
from speechpt.backend.cuda import CudaBackend
from speechpt.backend.launch import launched
from speechpt.errors import UserError
from speechpt.util.console import say

REHEARSE = "PJRT_DEVICE=CPU rehearses the same XLA path on the CPU."

_taken: dict[int | None, int | None] = {}  # the core that this process's runtime was started for, and its index there


def open_backend(device: str | None, tpu_cores: str | None = None) -> Backend:
    """Return the backend for `tpu`, `cpu`, `cuda` or `cuda:k`. None means CUDA if it is present, else the CPU."""
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        if advice := unused_card():
            say(f"Warning: using the CPU. {advice}")
    if device != "tpu":
        return CpuBackend() if device == "cpu" else CudaBackend(device)
    if launched().local_ranks > 1:
        raise UserError("--tpu drives all of a host's cores from one process. Start it without torchrun or --nproc.")

    rehearsal = os.environ.get("PJRT_DEVICE") == "CPU"
    if rehearsal:  # XLA warns of a deprecation at each compilation. On a TPU, its other warnings are worth that noise.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    else:
        _check_tpu()
    _check_torch_xla()
    for name in ("XLA_USE_BF16", "XLA_DOWNCAST_BF16"):
        if os.environ.get(name, "0").lower() not in ("", "0", "false"):
            raise UserError(
                f"{name} would round the weights and the optimizer to bf16. Unset it; see common.precision."
            )
    present = _simulated_cores() if rehearsal else len(chips.tpu_chips()) * chips.cores_per_chip()
    core = cores.choose_core(tpu_cores, present)
    if _taken and core not in _taken:
        raise UserError("this process has already started XLA with other --tpu-cores. Restart it to change them.")
    index = _taken.get(core, core)
    if not _taken and not rehearsal:
        index = cores.reserve(core)
    backend = _import_xla_backend()(rehearsal, index)
    _taken[core] = index
    cores.check_count(tpu_cores, present, backend.devices)
    return backend


def _simulated_cores() -> int:
    text = os.environ.get("CPU_NUM_DEVICES", "1")
    if not text.isdecimal() or not int(text):
        raise UserError(f"CPU_NUM_DEVICES={text} is not a number of devices. Set it to 1 or more, or unset it.")
    return int(text)


def _import_xla_backend() -> Callable[[bool, int | None], Backend]:
    if "torch_xla" not in sys.modules:
        os.environ.pop("XLA_USE_SPMD", None)  # the backend turns it on when it is needed
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # torch_xla imports jax if it is there, which must not seek a TPU
    logging.getLogger().addFilter(_is_worth_showing)
    load_libpython()
    try:
        from speechpt.backend.xla import XlaBackend
    except ImportError as error:
        raise UserError(
            f"--tpu: torch_xla cannot be imported: {error}. If it lacks libpython, add this Python's library folder, "
            f"{sysconfig.get_config_var('LIBDIR')}, to LD_LIBRARY_PATH. Otherwise install the `tpu` extra again."
        ) from None
    return XlaBackend


def load_libpython() -> None:
    """Load this Python's shared library, which torch_xla links to, but does not find under uv or conda."""
    library = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    with suppress(OSError):
        try:
            ctypes.CDLL(library, os.RTLD_NOLOAD)
        except OSError:  # the interpreter has it linked in
            ctypes.CDLL(os.path.join(sysconfig.get_config_var("LIBDIR"), library))


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Drop two of torch_xla's warnings: its choice of the TPU, and 2.8's call for jax at each `mark_sharding`."""
    return record.module != "jax_workarounds" and "Setting PJRT_DEVICE=TPU" not in str(record.msg)


def _check_tpu() -> None:
    if not chips.tpu_chips():
        raise UserError(
            f"--tpu: this machine has no TPU chip. Run on a TPU VM, or use --device cpu or cuda. {REHEARSE}"
        )
    if util.find_spec("libtpu") is None and "TPU_LIBRARY_PATH" not in os.environ:
        raise UserError(
            f"--tpu: there is a TPU, but libtpu is missing. In the checkout, run pip install '.[tpu]'. {REHEARSE}"
        )


def matches_torch(torch_xla_version: str) -> bool:
    return torch_xla_version.split(".")[:2] == torch.__version__.split(".")[:2]


def _check_torch_xla() -> None:
    """Refuse a missing or mismatched torch_xla, whose import would fail on an undefined symbol, or crash."""
    fix = "In the checkout, run pip install '.[tpu]', or '.[xla]' to rehearse on the CPU. Both need Linux on x86-64."
    try:
        version = metadata.version("torch_xla")
    except metadata.PackageNotFoundError:
        raise UserError(f"--tpu needs torch_xla, which is not installed. {fix}") from None
    if not matches_torch(version):
        raise UserError(f"--tpu: torch_xla {version} does not match torch {torch.__version__}. {fix}")
