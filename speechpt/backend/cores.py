"""`--tpu-cores`: which of a TPU's cores a run takes. This is settled before torch_xla is imported."""

import os
import re

from speechpt.backend import chips
from speechpt.errors import UserError

FIRST_PORT = 8476  # libtpu's default


def choose_core(wanted: str | None, present: int) -> int | None:
    """Return which of this host's `present` cores to use, or None for all. `check_count` checks a count later."""
    if wanted is None:
        return None
    if count := _count(wanted):
        return 0 if count == 1 and present > 1 else None
    listed = re.fullmatch(r"\s*\[\s*([0-9]{1,9})\s*,?\s*\]\s*", wanted)
    if not listed:
        several = re.fullmatch(r"\s*\[?\s*[0-9]+(\s*,\s*[0-9]+)+\s*,?\s*\]?\s*", wanted)
        raise _refusal(wanted, "lists several cores" if several else "is not a choice of cores", present, present)
    if int(listed[1]) >= present:
        raise _refusal(wanted, "names a core that does not exist", present, present)
    return int(listed[1]) if present > 1 else None


def check_count(wanted: str | None, present: int, total: int) -> None:
    """Refuse a count other than `total`, the cores in use on all hosts, which only the started runtime knows."""
    if wanted is not None and _count(wanted) not in (0, total):
        raise _refusal(wanted, "is neither one core nor all of them", present, total)


def reserve(core: int | None) -> int | None:
    """Show the runtime only the chip that has `core`, and return the core's index on that chip."""
    per_chip = chips.cores_per_chip()
    needed = range(len(chips.tpu_chips())) if core is None else [core // per_chip]
    holders = chips.chip_holders()
    if held := [chip for chip in needed if chip in holders]:
        free = [f"'[{chip * per_chip}]'" for chip in range(len(chips.tpu_chips())) if chip not in holders]
        other = f", or take a free core with --tpu-cores {' or '.join(free)}" if free else ""
        raise UserError(f"--tpu: TPU chip {held[0]} is held by process {holders[held[0]]}. End that process{other}.")
    if core is None:
        return None
    chip, index = divmod(core, per_chip)
    os.environ.update(  # not as defaults, because some hosts preset them
        TPU_VISIBLE_CHIPS=str(chip),
        TPU_PROCESS_BOUNDS="1,1,1",
        TPU_CHIPS_PER_PROCESS_BOUNDS="1,1,1",
        TPU_PROCESS_PORT=str(FIRST_PORT + chip),
    )
    return index


def _count(wanted: str) -> int:
    """Return the number of cores that `wanted` asks for, or 0 if it is not a plain number."""
    return int(wanted) if re.fullmatch(r"\s*[0-9]{1,9}\s*", wanted) else 0


def _refusal(wanted: str, problem: str, present: int, total: int) -> UserError:
    choices = f"1, {total} (all, the default), or one of '[0]' to '[{present - 1}]'" if total > 1 else "1 or '[0]'"
    return UserError(f"--tpu-cores {wanted} {problem}. The choices are {choices}.")
