"""Facts about accelerators that need no library and no network. As a script, it prints the number of TPU chips."""

import os
import re
from contextlib import suppress
from pathlib import Path

PCI_DEVICES = Path("/sys/bus/pci/devices")
PROCESSES = Path("/proc")
GOOGLE = "0x1ae0"  # PCI vendor id
TPU_KINDS = {
    "0x0027": "TPU v3",
    "0x0056": "TPU",
    "0x005e": "TPU v4",
    "0x0062": "TPU v5p",
    "0x0063": "TPU v5e",
    "0x006f": "TPU v6e",
    "0x0076": "TPU 7x",
}
V2_SUBSYSTEM = "0x004e"  # v2 has v3's device number

# Dense bf16 TFLOP/s of one device, by a pattern for its name. A v2 or v3 chip is two devices.
PEAK_TFLOPS = {
    "TPU v2": 23,
    "TPU v3": 61.5,
    "TPU v4": 275,
    "TPU v5e": 197,
    "TPU v5p": 459,
    "TPU v6e": 918,
    "NVIDIA A100": 312,
    "NVIDIA (H100 80GB HBM3|H200)$": 989,
}
# The GiB that the compiler allows one device.
TPU_GIB = {"TPU v2": 7.48, "TPU v3": 15.48, "TPU v4": 30.75, "TPU v5e": 15.75, "TPU v5p": 95.74, "TPU v6e": 31.25}


def tpu_chips() -> list[str]:
    """Return the kind of each TPU chip on this machine's PCI bus.

    torch_xla's own count asks a cloud metadata server. Under SPMD it names no kind, and before SPMD it crashes.
    """
    found = []
    for device in PCI_DEVICES.glob("*"):
        vendor, model, subsystem = (_read(device / name) for name in ("vendor", "device", "subsystem_device"))
        if vendor == GOOGLE and (kind := TPU_KINDS.get(model)):
            found.append("TPU v2" if (kind, subsystem) == ("TPU v3", V2_SUBSYSTEM) else kind)
    return found


def cores_per_chip() -> int:
    return 2 if {"TPU v2", "TPU v3"} & set(tpu_chips()) else 1


def chip_holders() -> dict[int, str]:
    """Return the id and name of the other process that has each chip open. Other users' may be hidden."""
    holders = {}
    for process in set(PROCESSES.glob("[0-9]*")) - {PROCESSES / str(os.getpid())}:
        with suppress(OSError):  # it has ended, or is not ours to see
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    if chip := re.fullmatch(r"/dev/(?:accel|vfio/)([0-9]+)", os.readlink(descriptor)):
                        holders[int(chip[1])] = f"{process.name} ({_read(process / 'comm')})"
    return holders


def peak_flops(device_name: str) -> float:
    """Return a device's peak bf16 FLOP/s, or 0 if it is not in the table."""
    return next((peak * 1e12 for pattern, peak in PEAK_TFLOPS.items() if re.match(pattern, device_name)), 0.0)


def _read(file: Path) -> str:
    with suppress(OSError):
        return file.read_text(errors="replace").strip()
    return ""


if __name__ == "__main__":
    print(len(tpu_chips()))
