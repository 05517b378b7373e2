"""The results of the checks: gathered from every rank, and in a form that is safe to publish."""

import getpass
import os
import re
import socket
import textwrap
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from speechpt.audio.clips import EXTENSIONS
from speechpt.backend.ranks import Ranks
from speechpt.config.schema import Config, flatten, public
from speechpt.errors import UserError, without_secrets

_PACKAGE = Path(__file__).parent.parent
_PATH_KEYS = """task.data task.audio_root task.noise_data checkpoint.save_dir checkpoint.restore_file
checkpoint.finetune_from_model model.w2v_path"""
_WORD = r"""[^\s'"`(),;]"""
_PART_OF_A_PATH = rf"{_WORD}*[/\\](?:{_WORD}*[\w/>])?"
_PRIVATE = {
    r"""(?<=found )['"].*['"]""": "<text>",  # a line of the user's file
    rf"""(?<!\w)(['"])[^'"]*\.(?i:{"|".join(sorted(EXTENSIONS))})\b.*?\1(?!\w)""": "<path>",
    r"""(?<!\w)(['"])[^'"]*[/\\].*?\1(?!\w)""": "<path>",
    # A path may have spaces, so it runs on to the clause's last word that has a slash or an extension.
    rf"{_PART_OF_A_PATH}(?:(?: +{_WORD}*[^\W_])*? +(?:{_PART_OF_A_PATH}|{_WORD}+\.\w{{2,4}}\b))*": "<path>",
    r"[\w.+-]+@[\w.-]*\w": "<account>",
    r"\b\d{1,3}(\.\d{1,3}){3}\b|\[[\da-f]*:[\da-f]*:[^\]]*\]": "<address>",
    r"(?<=, on )\S+(?=:)|(?<=host=')[^']+|(?<=host )[\w.-]+(?=:\d)": "<host>",
}


class Result(NamedTuple):
    ok: bool
    detail: str


@dataclass
class Report:
    checks: dict[str, Result] = field(default_factory=dict)
    step_ms: float | None = None

    @property
    def ok(self) -> bool:
        return all(result.ok for result in self.checks.values())

    def as_json(self) -> dict[str, Any]:
        checks = [{"name": name, **result._asdict()} for name, result in self.checks.items()]
        return {"ok": self.ok, "checks": checks, "step_ms": self.step_ms}

    def as_text(self) -> str:
        lines = []
        for name, (ok, detail) in self.checks.items():
            label = f"{'ok' if ok else 'FAILED':8}{name:14}"
            lines += textwrap.wrap(detail, 100, initial_indent=label, subsequent_indent=" " * len(label))
        failed = [name for name, result in self.checks.items() if not result.ok]
        return "\n".join([*lines, "", f"Failed: {', '.join(failed)}." if failed else "Every check passed."])


class _AnotherRankCrashed(Exception):
    pass


def barrier(ranks: Ranks) -> None:
    """Wait for the other ranks, and leave the check if one has crashed. Call it before each collective."""
    if ranks.anyone(False):
        raise _AnotherRankCrashed


def run_on_every_rank(check: Callable[[], Result], ranks: Ranks, config: Config) -> Result:
    """Run a check so that a crash leaves no rank waiting. Return the first failure, or else the leader's result."""
    result = None
    try:
        result = check()
        barrier(ranks)
    except _AnotherRankCrashed:
        pass
    except Exception as error:
        result = failure(error, config)
        ranks.anyone(True)  # meets the others at their next barrier
    results = ranks.gather(result)
    for rank, theirs in enumerate(results):
        if theirs and not theirs.ok:
            return Result(False, f"rank {rank}: {theirs.detail}") if rank else theirs
    assert results[0]
    return results[0]


def failure(error: Exception, config: Config) -> Result:
    """Return a failed result with the error's cause and, for a crash, the last line of speechpt that it passed."""
    cause = without_private_names(str(error).strip().partition("\n")[0], config)
    if isinstance(error, UserError):
        return Result(False, cause)
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if _PACKAGE in Path(frame.filename).parents]
    where = f"{Path(ours[-1].filename).relative_to(_PACKAGE)}:{ours[-1].lineno}"
    return Result(False, f"{type(error).__name__} at {where}: {cause}")


def without_private_names(text: str, config: Config) -> str:
    """Replace the paths, URLs, buckets, accounts, addresses and names of users and hosts in an error's text."""
    text, values = without_secrets(text), public(flatten(config))
    paths = {values[key]: f"<{key}>" for key in _PATH_KEYS.split() if values.get(key)}
    buckets = {path.split("/")[2]: "<bucket>" for path in paths if "://" in path}
    hosts = [socket.gethostname(), os.getenv("MASTER_ADDR", ""), *os.getenv("TPU_WORKER_HOSTNAMES", "").split(",")]
    names = buckets | dict.fromkeys(hosts, "<host>")
    with suppress(KeyError, OSError):  # a container's user may have no name
        names[getpass.getuser()] = "<user>"

    text = _replace_words(text, paths | {os.getcwd(): "<path>", os.path.expanduser("~"): "<path>"})
    for pattern, placeholder in _PRIVATE.items():
        text = re.sub(pattern, partial(_key_or, placeholder), text)
    return _replace_words(text, names)


def _key_or(placeholder: str, private: re.Match) -> str:
    """Return the config key that a path begins with, which tells the user what to change, or else the placeholder."""
    key = re.search(r"<\w+\.\w+>", private[0])
    return key[0] if key else placeholder


def _replace_words(text: str, placeholders: dict[str, str]) -> str:
    for name in sorted(placeholders, key=len, reverse=True):
        if name.strip("/."):
            text = re.sub(rf"(?<![\w.<]){re.escape(name.rstrip('/'))}(?![\w>])", placeholders[name], text)
    return text
