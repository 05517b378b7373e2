"""Models on the Hugging Face hub: their names, their files, and why a download failed."""

import errno
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from speechpt.checkpoint import CHECKPOINTS
from speechpt.errors import UserError
from speechpt.text.lm_folder import ALPHABET, FOLDER, language_model_in
from speechpt.util.console import say
from speechpt.util.paths import Place, locate

HUB = "hf://"
_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(refs/(?:pr|convert)/[\w.-]+|[\w.-]+))?(?:/(.*?))?/?", re.ASCII)
_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".onnx")
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.EPERM, errno.ENOTDIR, errno.EFBIG)


class HubName(NamedTuple):
    """`owner/name`, then optionally `@revision`, and after `hf://` optionally `/path`."""

    name: str
    revision: str | None = None
    path: str = ""

    def __str__(self) -> str:
        text = self.name + (f"@{self.revision}" if self.revision else "")
        return f"{HUB}{text}/{self.path}" if self.path else text

    def pinned(self) -> "HubName":
        """Return this name with a commit as its revision, so that all its files come from one."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        # The cache names a folder after its commit. A mirror may announce a latest commit that it cannot list.
        with self._explaining():
            try:
                folder = Path(hf_hub_download(self.name, "config.json", revision=self.revision)).parent
            except EntryNotFoundError:
                folder = Path(self._snapshot(["*.model"]))
        return self._replace(revision=folder.name)

    def download(self, patterns: list[str]) -> Place:
        """Fetch the files that match, and return the cache's folder for this revision."""
        with self._explaining():
            return Place(self._snapshot(patterns))

    def files(self) -> list[str]:
        """List the repository, or without a network what the cache has of it."""
        from huggingface_hub import HfApi

        with self._explaining():
            try:
                return HfApi().list_repo_files(self.name, revision=self.revision)
            except Exception:
                folder = Path(self._snapshot(["*.model"]))
                if not (cached := [file.relative_to(folder).as_posix() for file in folder.rglob("*.pt")]):
                    raise
                return cached

    def language_model(self) -> Place | None:
        folder = self.download([ALPHABET, f"{FOLDER}/*"])
        if not (found := language_model_in(folder)) and (folder / ALPHABET).exists():
            say(f"Warning: {self.name} is meant to have a {FOLDER}/, which was not downloaded. Decoding without it.")
        return found

    def _snapshot(self, patterns: list[str]) -> str:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import tqdm

        class TerminalOnlyBar(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"leave": False, "disable": not sys.stderr.isatty()})

        logging.getLogger("huggingface_hub._snapshot_download").addFilter(_is_worth_showing)
        return snapshot_download(self.name, revision=self.revision, allow_patterns=patterns, tqdm_class=TerminalOnlyBar)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each version's HTTP client has errors of its own
            raise UserError(self._explained(error)) from None

    def _explained(self, error: BaseException) -> str:
        from huggingface_hub import constants

        chain = [error]
        while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
            chain.append(cause)
        kinds = {type(x).__name__ for x in chain}
        status = next(filter(None, (getattr(getattr(x, "response", None), "status_code", None) for x in chain)), None)
        disk = next((x for x in chain if isinstance(x, OSError) and x.errno in _DISK_ERRORS), None)
        if disk or "os error 28" in str(error):  # as the Xet client reports a full disk
            reason = disk.strerror if disk else os.strerror(errno.ENOSPC)
            return (
                f"cannot save {self.name} in the hub's cache, {constants.HF_HUB_CACHE}: {reason}. Make room or give "
                "access there, or name another folder in the variable HF_HOME."
            )
        if "GatedRepoError" in kinds:
            return f"{self.name} is gated. Accept its terms on its page on the hub, and run `hf auth login`."
        if "RevisionNotFoundError" in kinds:
            return f"the hub's {self.name} has no revision {self.revision}. Give a branch, a tag or a commit."
        missing = f"{self.name} does not exist as a file or folder, and the Hugging Face hub"
        if status in (401, 404):
            return f"{missing} has no such public model (a private one needs `hf auth login`). Give {CHECKPOINTS}."
        if status == 403:
            return f"{missing} refused it (HTTP 403). Check your token's rights, and any mirror in HF_ENDPOINT."
        if status == 429:
            return f"the hub is limiting your downloads of {self.name} (HTTP 429). Wait, or run `hf auth login`."
        if status:
            return f"the hub failed to serve {self.name} (HTTP {status}). Try again later; whole files are kept."
        if constants.HF_HUB_OFFLINE:
            return f"{missing}'s cache lacks it, or a file of it. Unset HF_HUB_OFFLINE to download it."
        reason = " ".join(str(chain[-1]).split())[:200] or type(chain[-1]).__name__
        return f"{missing} could not be reached ({reason}). Check the network, and any proxy; whole files are kept."


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Most models lack some of the files that we ask for."""
    return not str(record.msg).startswith("No files matched")


def hub_name(text: str) -> HubName | None:
    """Return the hub name that a text is. A path that exists is none, nor is a typo such as `runs/bsae`."""
    match = _NAME.fullmatch(text.removeprefix(HUB))
    if text.startswith(HUB):
        if not match:
            raise UserError(f"{text} is not a hub name. Write it as {HUB}OWNER/NAME, with any @REVISION and /FILE.")
        return HubName(match[1], match[2], match[3] or "")
    if not match or match[3] is not None or text.endswith("/") or locate(text).exists():
        return None
    owner, _, name = match[1].partition("/")
    is_ours = name.endswith(_FILE_SUFFIXES) or re.fullmatch(r"checkpoint_\d+", name)
    return None if is_ours or os.path.isdir(owner) else HubName(match[1], match[2])
