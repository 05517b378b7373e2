"""The devices of a job and its processes, as far as that needs no torch."""

from speechpt.backend.ranks import Ranks
from speechpt.data.sampler import Share


class Devices:
    name: str  # shown in messages, and looked up in `chips.PEAK_TFLOPS`
    ranks: Ranks
    share: Share  # which of the job's devices are this process's

    @property
    def devices(self) -> int:
        return self.share.devices

    @property
    def is_cpu(self) -> bool:
        return True


class OneCpu(Devices):
    """This process alone, for a model that onnxruntime runs."""

    name = "CPU"

    def __init__(self) -> None:
        self.ranks, self.share = Ranks(), Share()
