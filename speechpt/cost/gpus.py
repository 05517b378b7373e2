"""The GPUs that `plan` knows, with their makers' figures."""

import re
from typing import NamedTuple

from speechpt.errors import UserError


class Card(NamedTuple):
    tflops: float  # dense, in the precision that a run takes by default: bf16, or fp16 on a card without it
    gb: int


CARDS = {
    "H200": Card(989, 141),
    "H100": Card(989, 80),
    "A100": Card(312, 40),
    "A100-80GB": Card(312, 80),
    "L40S": Card(362, 48),
    "L4": Card(121, 24),
    "RTX4090": Card(165, 24),
    "V100": Card(125, 16),
    "P100": Card(18.7, 16),
    "T4": Card(65, 16),
}


class Gpus(NamedTuple):
    name: str
    devices: int

    @property
    def chips_in_use(self) -> int:
        return self.devices

    @property
    def gib(self) -> float:
        return CARDS[self.name].gb

    @property
    def peak_flops(self) -> float:
        return CARDS[self.name].tflops * 1e12


def parse_gpus(name: str, devices: int) -> Gpus:
    """Find a card by its name, also as `nvidia-smi` prints it, such as `NVIDIA A100-SXM4-80GB`."""
    if devices < 1:
        raise UserError(f"--nproc {devices} is not a number of GPUs. Give 1 or more.")
    words = set(re.split(r"[\s_-]+", re.sub(r"RTX[\s_-]+", "RTX", name.upper())))
    if fitting := [card for card in CARDS if words.issuperset(card.split("-"))]:
        return Gpus(max(fitting, key=len), devices)
    raise UserError(f"--gpu-type {name} is not a GPU that speechpt knows. Give the nearest of: {', '.join(CARDS)}.")
