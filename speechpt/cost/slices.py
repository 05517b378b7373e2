"""TPU slices, by the names under which Google rents them."""

import math
import re
from typing import NamedTuple

from speechpt.backend.chips import TPU_GIB, peak_flops
from speechpt.errors import UserError


class Generation(NamedTuple):
    topology: str  # the compiler's name
    gigahertz: float
    gib: float  # that the compiler allows one device
    named_cores: int  # a slice's name counts this many for each chip
    devices: int  # on each chip
    axes: int  # of the interconnect
    most_chips: int


GENERATIONS = {
    "v2": Generation("v2", 0.7, TPU_GIB["TPU v2"], 2, 2, 2, 256),
    "v3": Generation("v3", 0.94, TPU_GIB["TPU v3"], 2, 2, 2, 1024),
    "v4": Generation("v4", 1.05, TPU_GIB["TPU v4"], 2, 1, 3, 2048),
    "v5e": Generation("v5e", 1.5, TPU_GIB["TPU v5e"], 1, 1, 2, 256),
    "v5p": Generation("v5", 1.75, TPU_GIB["TPU v5p"], 2, 1, 3, 2048),
    "v6e": Generation("v6e", 1.75, TPU_GIB["TPU v6e"], 1, 1, 2, 256),
}


class Slice(NamedTuple):
    name: str
    kind: str
    chips: int
    devices: int  # in use

    @property
    def generation(self) -> Generation:
        return GENERATIONS[self.kind]

    @property
    def chips_in_use(self) -> int:
        return math.ceil(self.devices / self.generation.devices)

    @property
    def gib(self) -> float:
        return self.generation.gib

    @property
    def peak_flops(self) -> float:
        """The peak bf16 FLOP/s of one device."""
        return peak_flops(f"TPU {self.kind}")

    def compiler_target(self) -> dict:
        """Return the slice as the compiler names it. Its smallest topology, four chips, also serves for one device."""
        sides = [2, 2, 1][: self.generation.axes]
        while math.prod(sides) < (self.chips if self.devices > 1 else 1):
            smallest = min(sides)
            sides[max(axis for axis, side in enumerate(sides) if side == smallest)] *= 2
        return {
            "options": {"chip_config_name": "megacore"} if self.generation.axes == 3 else {},  # two cores as one device
            "topology": f"{self.generation.topology}:{'x'.join(map(str, sides))}",
            "devices": self.devices,
        }


def parse_slice(name: str) -> Slice:
    match = re.fullmatch(r"(\w+)-([0-9]{1,6})", name.strip().lower().replace("v5litepod", "v5e"))
    if not match or match[1] not in GENERATIONS:
        raise UserError(
            f"--tpu-type {name} is not a slice that speechpt knows. Give a generation ({', '.join(GENERATIONS)}) and "
            "a size, such as v5e-8."
        )
    generation = GENERATIONS[match[1]]
    chips = [2**power for power in range(generation.most_chips.bit_length()) if power != 1]
    sizes = [count * generation.named_cores for count in chips if count > 1 or generation.named_cores == 1]
    if int(match[2]) not in sizes:
        listed = ", ".join(map(str, sizes))
        raise UserError(f"--tpu-type {name}: the sizes of {match[1]} that can be planned are {listed}.")
    count = int(match[2]) // generation.named_cores
    return Slice(match[0], match[1], count, count * generation.devices)
