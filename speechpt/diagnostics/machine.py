"""Checks of the installed versions, the job's hosts, the order of its devices, and the folder to save in."""

import os
import platform
import re
import secrets
from contextlib import suppress
from importlib import metadata
from typing import NamedTuple

import torch
from torch import Tensor

import speechpt
from speechpt.backend.base import Backend, Program
from speechpt.backend.choose import matches_torch
from speechpt.backend.ranks import Ranks
from speechpt.checkpoint.lock import claim
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.schema import Config
from speechpt.diagnostics.report import Result, barrier
from speechpt.train.start import shared_settings
from speechpt.util.console import count
from speechpt.util.paths import locate

TRIAL_BYTES = 1 << 20


def check_versions(device: str | None) -> Result:
    """List the versions. With `--tpu`, check that torch_xla matches torch, and that libtpu matches torch_xla."""
    versions = _versions()
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    if device != "tpu":
        return Result(True, listed)
    fix = "In the checkout, run pip install '.[tpu]', or '.[xla]' to rehearse."
    if not matches_torch(versions.get("torch_xla", "")):
        return Result(False, f"{listed}: --tpu needs the torch_xla that was built for this torch. {fix}")
    wanted = re.search(r"^libtpu ?==([\d.]*\d)", "\n".join(metadata.requires("torch_xla") or []), re.M)
    if wanted and "libtpu" in versions and versions["libtpu"].split(".")[:3] != wanted[1].split(".")[:3]:
        return Result(False, f"{listed}: this torch_xla needs libtpu {wanted[1]}. {fix}")
    return Result(True, listed)


def _versions() -> dict[str, str]:
    versions = {"speechpt": speechpt.__version__, "Python": platform.python_version(), "torch": str(torch.__version__)}
    for package in ("torch_xla", "libtpu"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def check_hosts(config: Config, backend: Backend) -> Result:
    """Check that every device belongs to one process, and that all processes have the same versions and settings."""
    ranks = backend.ranks
    ours = _versions() | shared_settings(config)
    barrier(ranks)
    shares, facts = zip(*ranks.gather((backend.share, ours)), strict=True)
    found = f"{count(backend.devices, 'device')} ({backend.name}) in {count(ranks.count, 'rank')}"
    if [device for share in shares for device in share.of_step(0)] != list(range(backend.devices)):
        widths = [share.width for share in shares]
        return Result(False, f"{found}, but the ranks hold {widths} of them. Run the command on every host.")
    if differing := [name for name in ours | facts[0] if ours.get(name) != facts[0].get(name)]:
        return Result(
            False, f"{', '.join(differing)} differs from rank 0. Give every host the same install and command."
        )
    return Result(True, found)


class _Rows(NamedTuple):
    numbers: Tensor  # [U, B]


def check_row_order(backend: Backend) -> Result:
    """Send numbered rows through a program, and read them back as transcription and validation read their results."""
    share = backend.share
    numbers = torch.arange(2.0 * share.devices).reshape(share.devices, 2)
    rows = backend.put(_Rows(numbers[share.first : share.first + share.width]))
    barrier(backend.ranks)
    (result,) = backend.load(Program("row_order", lambda rows: [rows.numbers + 1]))(rows)
    ours = backend.own_part(result).flatten().tolist()
    barrier(backend.ranks)
    back = [number for part in backend.ranks.gather(ours) for number in part]
    if back != (numbers + 1).flatten().tolist():
        return Result(False, f"rows 1 to {len(back)} came back as {' '.join(f'{number:g}' for number in back)}")
    return Result(True, f"{len(back)} rows came back in order")


def check_save_dir(config: Config, ranks: Ranks) -> Result:
    """Lock, write, rename and read in a hidden folder of its own, which a run in `save_dir` never looks at."""
    barrier(ranks)
    trial = locate(config.checkpoint.save_dir) / ranks.gather(f".doctor-{secrets.token_hex(4)}")[0]
    with claim(trial, ranks):  # fails unless every host sees the folder, and removes the folders that it made
        if not ranks.leader:
            return Result(True, "visible")
        data = os.urandom(TRIAL_BYTES)
        file = trial / "data"
        run = RunFolder(trial)
        try:
            run.check_saving_works()
            file.stream([data])
            intact = file.read() == data
        finally:
            file.remove()
        free = run.free_bytes()
    if not intact:
        return Result(False, "a file came back with other bytes than were written. Choose another checkpoint.save_dir.")
    return Result(True, "written and read back" + (f"; {free / 1e9:,.0f} GB free" if free else ""))
