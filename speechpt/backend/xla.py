"""torch_xla, on a TPU or on XLA's CPU device. `choose.py` checks the machine before this module is imported.

Several devices run one program under SPMD, with one process on each host: the step is written for the whole job's
micro-batches, and the compiler adds the sums over devices.
"""

import faulthandler
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as metrics
import torch_xla.debug.profiler as profiler
import torch_xla.distributed.spmd as spmd
import torch_xla.distributed.xla_backend  # registers the xla:// rendezvous
import torch_xla.runtime as runtime
from torch import Tensor

from speechpt.backend import chips
from speechpt.backend.base import Backend, Program
from speechpt.backend.gradients import TracedGradients
from speechpt.backend.ranks import MEETING, Ranks, join_ranks
from speechpt.backend.xla_kernels import REHEARSAL_KERNELS, TPU_KERNELS
from speechpt.backend.xla_replay import Replay
from speechpt.config.schema import CommonConfig
from speechpt.data.sampler import Share
from speechpt.errors import UserError
from speechpt.kernels import Kernels
from speechpt.util.console import say


class XlaBackend(Backend):
    compiles_shapes = True
    fused_optimizer = False

    def __init__(self, rehearsal: bool, index: int | None) -> None:
        """Start the runtime on device `index` of those that it sees, or with None on all devices of every host."""
        if not rehearsal and runtime.device_type() != "TPU":
            raise UserError(
                f"--tpu: this machine has a TPU, but torch_xla chose {runtime.device_type()}. "
                "Unset PJRT_DEVICE, and install the `tpu` extra so that libtpu matches torch_xla."
            )
        self.name = "XLA's CPU device" if rehearsal else chips.tpu_chips()[0]
        self._on_tpu = False
        if not rehearsal:
            self._act_as_tpu()
        self.ranks = Ranks()
        self.share = Share()
        self._mesh = None
        if not rehearsal and not torch_xla._XLAC._xla_runtime_is_initialized():
            say(
                "Starting the TPU. On a pod, every host must run this command: this one waits "
                f"{MEETING.total_seconds() / 60:g} minutes for the others, and then ends."
            )
        if _start_runtime() > 1 and index is None:
            self._take_every_device()
        self.device = torch_xla.device(index)
        # Autograd counts devices at a process's first backward pass, and has no thread for one that came later.
        torch.autograd.set_multithreading_enabled(False)
        if rehearsal:
            say("PJRT_DEVICE=CPU is set: rehearsing the TPU's XLA path on the CPU.")

    def _act_as_tpu(self) -> None:
        self._on_tpu = self.rounds_fp32 = True
        self.fast_precision = "bf16"

    def _take_every_device(self) -> None:
        if not runtime.is_spmd():
            if torch_xla._XLAC._xla_get_spmd_config_is_locked():  # going on would crash
                raise UserError(
                    "this process has already used one XLA device, and cannot take them all. Restart it (in a "
                    "notebook, the kernel), and let speechpt be the first to use torch_xla."
                )
            runtime.use_spmd()
        if runtime.process_count() > 1:
            self.ranks = join_ranks("xla://", runtime.process_index(), runtime.process_count())
        # A host's row i goes to its i-th device, and those need not be consecutive: a v5e-16's first host has 0, 1, 4
        # and 5. With the mesh in host order, the job's rows are each host's rows in turn.
        local = [int(name.partition(":")[2]) for name in torch_xla._XLAC._xla_get_runtime_devices()]
        devices = [device for host in self.ranks.gather(local) for device in host]
        self._mesh = spmd.Mesh(devices, (len(devices),), ("data",))
        self.share = Share(len(devices), devices.index(local[0]), len(local))

    @property
    def program_width(self) -> int:
        return self.devices

    def precision(self, wanted: str, width: int) -> str:
        if wanted == "fp16":
            raise UserError("fp16 is for GPUs that lack bf16. With --tpu, choose bf16 or fp32.")
        return super().precision(wanted, width)

    def kernels(self, common: CommonConfig) -> Kernels:
        return TPU_KERNELS if self._on_tpu or common.kernels == "tpu" else REHEARSAL_KERNELS

    def inference_samples(self) -> int:
        return super().inference_samples() * (4 if self._on_tpu else 1)

    def load(self, program: Program) -> Callable[..., Any]:
        return Replay(program, self._mesh)

    def gradients(
        self, parameters: dict[str, Tensor], sharded: Collection[str], common: CommonConfig
    ) -> TracedGradients:
        sums = {name: self.per_device_zeros(parameter.shape) for name, parameter in parameters.items()}
        return TracedGradients(sums, sharded, self._as_sharded)

    def per_device_zeros(self, shape: Sequence[int]) -> Tensor:
        return self.shard(torch.zeros(self.share.width, *shape))

    def shard(self, tensor: Tensor) -> Tensor:
        if self._mesh is None:
            return tensor.to(self.device)
        return xm.send_cpu_data_to_device(tensor, self.device, _by_micro_batch(self._mesh, tensor.ndim))[0]

    def replicated(self, tensor: Tensor) -> Tensor:
        # Unmarked, it is replicated too; but a step's results are marked, so the next step would compile again.
        if self._mesh is not None:
            spmd.mark_sharding(tensor, self._mesh, (None,) * tensor.ndim)
        return tensor

    def sum_over_ranks(self, tensors: Sequence[Tensor]) -> None:
        """Do nothing: under SPMD, the program itself sums over the whole job."""

    def own_rows(self, sharded: Tensor) -> Tensor:
        # `.cpu()` would compile a program, and give every host the whole tensor.
        shards = spmd.XLAShardedTensor(sharded.detach()).local_shards
        return torch.cat([shard.data for shard in sorted(shards, key=lambda shard: shard.indices[0].start)])

    def all_gather(self, copies: Sequence[Tensor], sharded: Sequence[Tensor]) -> None:
        for copy, tensor in zip(copies, sharded, strict=True):
            copy.copy_(self._as_sharded(tensor.to(copy.dtype) * 1) * 1)  # no-ops, as each tensor takes one mark

    def _as_sharded(self, tensor: Tensor) -> Tensor:
        return spmd.mark_sharding(tensor, self._mesh, ("data", *(None,) * (tensor.ndim - 1))).global_tensor

    def capacity(self) -> int | None:
        return int(chips.TPU_GIB[self.name] * 2**30) if self.name in chips.TPU_GIB else None

    def launch(self) -> None:
        torch_xla.sync()

    @contextmanager
    def profiling(self, folder: Path) -> Iterator[None]:
        profiler.start_trace(str(folder))
        try:
            yield
            xm.wait_device_ops()
        finally:
            profiler.stop_trace()

    def counters(self) -> dict[str, int]:
        compilations = metrics.metric_data("CompileTime")
        # An operation that ran on the CPU instead has a counter under its ATen name.
        fallbacks = (metrics.counter_value(name) for name in metrics.counter_names() if name.startswith("aten::"))
        return {"compiles": compilations[0] if compilations else 0, "fallbacks": sum(fallbacks)}

    def memory(self) -> tuple[int, int] | None:
        """Go by the allocator's peak, which may leave out the temporaries that a program holds while it runs."""
        if not self._on_tpu or self._mesh is not None:  # torch_xla has no figure under SPMD
            return None
        info = xm.get_memory_info(self.device)
        return info["bytes_limit"] - info["peak_bytes_used"], info["bytes_limit"]


def _start_runtime() -> int:
    """Start the runtime, and return the number of devices on all hosts."""
    try:
        with _interruptible(MEETING.total_seconds()):
            return runtime.global_runtime_device_count()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"--tpu: the TPU did not start ({cause}). Most often another process holds it: end that process, or give "
            "each run a core of its own with --tpu-cores '[k]'."
        ) from None


@contextmanager
def _interruptible(seconds: float) -> Iterator[None]:
    """End the process on Ctrl-C, or after `seconds`, even if the block is stuck in a call that holds the GIL.

    Neither Python's signal handlers nor the watchdog's thread can run during such a call.
    """
    with ExitStack() as restore:
        in_main_thread = threading.current_thread() is threading.main_thread()
        if in_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            restore.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        faulthandler.dump_traceback_later(seconds, exit=True, file=2)  # a notebook's sys.stderr may have no descriptor
        restore.callback(faulthandler.cancel_dump_traceback_later)
        yield


@cache
def _by_micro_batch(mesh: spmd.Mesh, dimensions: int) -> spmd.ShardingSpec:
    """Return the spec that shards the first axis, each host giving its own rows. It fits only this many dimensions."""
    return spmd.ShardingSpec(mesh, ("data", *(None,) * (dimensions - 1)), minibatch=True)
