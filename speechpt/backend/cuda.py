"""An NVIDIA GPU. A form that only a GPU can run is used only if `common.cuda_options` names it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from speechpt.backend import chips
from speechpt.backend.cards import choose_card
from speechpt.backend.native import PLAIN, NativeBackend
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.config.schema import CommonConfig
from speechpt.errors import UserError
from speechpt.kernels import Kernels
from speechpt.kernels.channels_last import ChannelsLastEncoder
from speechpt.kernels.conformer import FusedRelativeAttention, ShiftedDistanceKeys
from speechpt.kernels.fused_attention import FlashAttention, FusedAttention
from speechpt.kernels.relative_positions import ShiftedRelativePositions
from speechpt.model.attention import Attention
from speechpt.model.attention_bias import RelativePositions
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.relative_attention import DistanceKeys, RelativeAttention

KERNELS: Kernels = {
    **PLAIN,
    FeatureEncoder: ChannelsLastEncoder,
    Attention: FusedAttention,
    RelativePositions: ShiftedRelativePositions,
    RelativeAttention: FusedRelativeAttention,
    DistanceKeys: ShiftedDistanceKeys,
}
USED_MEMORY = 0.85  # of what is free; the rest is for fragmentation, validation and the libraries
INFERENCE_BYTES = 40e6  # of free memory, for each second of audio at once. In fp32, activations take about 20 MB.
MOST_INFERENCE_SECONDS = 640
# Estimates, for the choice of whether to compile. SpidR's authors report 1.23 to 1.31 times the speed.
COMPILE_SAVES = 0.2  # of a run's time
COMPILE_SECONDS = 10  # for each layer and shape
EAGER_SHARE = 0.2  # of the card's peak
USUAL_PEAK = 100e12  # for a card that `chips` does not list


class CudaBackend(NativeBackend):
    def __init__(self, name: str) -> None:
        device = choose_card(name)
        torch.cuda.set_device(device)
        self.name = torch.cuda.get_device_name(device)
        self._capability = torch.cuda.get_device_capability(device)
        self._total = torch.cuda.get_device_properties(device).total_memory
        self._copy_stream = torch.cuda.Stream(device)
        self.rounds_fp32 = torch.cuda.is_bf16_supported(including_emulation=False)  # to TF32, in convolutions
        has_fp16 = self._capability >= (7, 0) or self._capability == (6, 0)  # tensor cores, or a P100
        self.fast_precision = "bf16" if self.rounds_fp32 else "fp16" if has_fp16 else "fp32"
        # On an H100, torch prefers cuDNN's attention, which plans anew for each length and has faults with masks.
        torch.backends.cuda.enable_cudnn_sdp(False)
        super().__init__(device, "nccl")

    def kernels(self, common: CommonConfig) -> Kernels:
        torch.backends.cudnn.benchmark = common.has_cuda_option("autotune")
        if common.kernels == "plain":
            return PLAIN
        if not common.has_cuda_option("flash"):
            return KERNELS
        if self._capability < (8, 0):
            raise UserError(f"{self.name} is too old for FlashAttention. Remove flash from common.cuda_options.")
        return {**KERNELS, Attention: FlashAttention}

    def compiled(self, model: nn.Module, loss: Callable[..., Any], common: CommonConfig) -> Callable[..., Any]:
        compiled = super().compiled(model, loss, common)
        # With this, a recomputed layer's dropout has a generator of its own, which `seed` does not reach.
        torch._functorch.config.graphsafe_rng_functionalization = bool(self.compile_mode(common))

        def replayed(*arguments: Any) -> Any:
            torch.compiler.cudagraph_mark_step_begin()  # the last call's results have all been added to sums
            return compiled(*arguments)

        return replayed if self.compile_mode(common) else compiled

    def compile_mode(self, common: CommonConfig) -> str | None:
        return "reduce-overhead" if common.has_cuda_option("graphs") else None

    def compiling_pays(self, flops: float, layers: int, common: CommonConfig) -> bool:
        seconds = flops / (EAGER_SHARE * (chips.peak_flops(self.name) or USUAL_PEAK))
        has_triton = self._capability >= (7, 0)
        return common.has_cuda_option("graphs") or (has_triton and COMPILE_SAVES * seconds > COMPILE_SECONDS * layers)

    def copies_that_fit(self, work: Callable[[], None]) -> int:
        work()  # what stays allocated, such as the gradients' sums, is needed only once
        held = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        work()
        return max(1, int(USED_MEMORY * self._free_bytes() / max(1, torch.cuda.max_memory_allocated() - held)))

    def inference_samples(self) -> int:
        return SAMPLE_RATE * min(MOST_INFERENCE_SECONDS, int(self._free_bytes() / INFERENCE_BYTES))

    def _free_bytes(self) -> int:
        unused = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + unused

    def upload(self, tensor: Tensor) -> Tensor:
        """Copy on a separate stream, so that the copy overlaps the work that the GPU still has queued."""
        with torch.cuda.stream(self._copy_stream):
            copy = tensor.pin_memory().to(self.device, non_blocking=True)
        torch.cuda.current_stream(self.device).wait_stream(self._copy_stream)
        copy.record_stream(torch.cuda.current_stream(self.device))
        return copy

    def seed(self, seed: int) -> None:
        torch.cuda.manual_seed(seed % 2**32)

    def memory(self) -> tuple[int, int]:
        return self._total - torch.cuda.max_memory_allocated(self.device), self._total
