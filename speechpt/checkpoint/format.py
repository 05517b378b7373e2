"""One checkpoint: its files, and the checksums that show whether they are whole.

A tensor that transformers has a name for keeps that name, and is in `model.safetensors`. Any other has our name, and
is in `task.safetensors`. Format 1 had no such file, and kept moments for frozen parameters too.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import partial

from safetensors import SafetensorError
from torch import Tensor

from speechpt.config.load import build_config
from speechpt.config.schema import Config, TaskConfig, flatten, public
from speechpt.errors import UserError
from speechpt.interop.export import WEIGHTS, json_bytes, model_files
from speechpt.interop.families import family_of
from speechpt.interop.pretrained import KEPT_HEAD, Pretrained
from speechpt.interop.tensor_files import LocalFile, Stored, open_safetensors, safetensors_chunks
from speechpt.text.orthography import format_orthography, orthography_in, parse_orthography
from speechpt.text.vocabulary import Vocabulary
from speechpt.util.paths import Place, locate

FORMAT_VERSION = 2
TASK_TENSORS = "task.safetensors"
MOMENTS = "optimizer.safetensors"
STATE = "training_state.json"
BY_MODEL = "a model"
CHECKSUMS = "SHA256SUMS"
_VERIFIED = (WEIGHTS, TASK_TENSORS, MOMENTS, STATE)  # users may edit the other files

Moments = dict[str, dict[str, Tensor]]  # by kind of moment, then by our parameter name


class DamagedError(UserError):
    def __init__(self, file: Place, cause: str) -> None:
        self.problem = f"{file} is damaged: {cause}"
        super().__init__(f"{self.problem}. Restore it from a copy, or use another checkpoint.")


@dataclass
class Progress:
    """The position in a run. With the seed and the config it decides all that follows, so no random state is stored."""

    update: int = 0
    optimizer_steps: int = 0  # updates that were not skipped
    epoch: float = 0.0
    hours_seen: float = 0.0
    wall: float = 0.0
    manifests: dict[str, str] = field(default_factory=dict)  # fingerprints, by `train` and `valid`
    ranked_from: int = 0  # earlier validations scored another split, or scored it differently
    base_model: str = ""  # the hub name of the public model that this run goes back to
    base_commit: str = ""  # of that model, on the hub
    corpus_hours: float = 0.0  # of the train split
    sized: list[str] = field(default_factory=list)  # config keys that an earlier resume took from its checkpoint
    averaged: list[int] = field(default_factory=list)  # the updates whose mean these weights are, if they are one
    labelled_by: str = ""  # `people`, or BY_MODEL if this run or its origin trained on any transcript of a model's
    loss_scale: float = 0.0  # of a run in fp16; 0 in any other


class Snapshot:
    """A copy of the training state on the host, which another thread can write while training goes on."""

    def __init__(
        self,
        config: Config,
        progress: Progress,
        weights: dict[str, Tensor],
        moments: Moments,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        self.update = progress.update
        self._model = Pretrained("", config, {name: Stored.of(x) for name, x in weights.items()}, vocabulary)
        family = family_of(config.model)
        self._task_tensors = {name: x for name, x in weights.items() if not family.rename(name, "ours", "transformers")}
        self._moments = {
            _stored_name(kind, name, config): x for kind, tensors in moments.items() for name, x in tensors.items()
        }
        self._state = {
            "format_version": FORMAT_VERSION,
            "progress": asdict(progress),
            "config": public(flatten(config)),
        }
        if vocabulary:
            self._state["vocabulary"] = vocabulary.described()
        if vocabulary and vocabulary.orthography:
            self._state["orthography"] = format_orthography(vocabulary.orthography).splitlines()

    def write(self, folder: Place) -> None:
        files = model_files(self._model) | {MOMENTS: _chunks(self._moments), STATE: [json_bytes(self._state)]}
        if self._task_tensors:
            files[TASK_TENSORS] = _chunks(self._task_tensors)
        checksums = {name: _write_with_checksum(folder / name, chunks) for name, chunks in files.items()}
        lines = [f"{checksums[name]}  {name}\n" for name in _VERIFIED if name in files]
        (folder / CHECKSUMS).write("".join(lines).encode())


def _stored_name(kind: str, name: str, config: Config) -> str:
    return f"{kind}.{family_of(config.model).rename(name, 'ours', 'transformers') or name}"


def _chunks(tensors: dict[str, Tensor]) -> Iterator[bytes | memoryview]:
    dtypes = {name: tensor.dtype for name, tensor in tensors.items()}
    return safetensors_chunks({name: Stored.of(tensor) for name, tensor in tensors.items()}, dtypes)


def _write_with_checksum(file: Place, chunks: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()

    def hashed() -> Iterator[bytes | memoryview]:
        for chunk in chunks:
            digest.update(chunk)
            yield chunk

    file.stream(hashed())
    return digest.hexdigest()


class Checkpoint(Pretrained):
    """A checkpoint of ours. Opening it verifies its files, and reads no tensor into memory."""

    stands_for_run = False  # whether its run folder was named, and not this checkpoint

    def __init__(self, folder: Place, with_moments: bool = False) -> None:
        self.folder = folder
        lines = self._read(CHECKSUMS).decode(errors="replace").lstrip("\ufeff").splitlines()
        self._checksums = {line[64:].strip(" *"): line[:64] for line in lines}
        config, self.progress, vocabulary = self._read_state()

        family = family_of(config.model)
        stored = family.with_prefix(self._open_tensors(WEIGHTS))
        tensors = {family.rename(name, "transformers", "ours") or name: tensor for name, tensor in stored.items()}
        if not config.model.has_projection:  # this identity is there for transformers
            tensors = {name: x for name, x in tensors.items() if not name.startswith("encoder.projection.")}
        if TASK_TENSORS in self._checksums or (folder / TASK_TENSORS).exists():
            tensors |= self._open_tensors(TASK_TENSORS)
        self._moments = self._open_tensors(MOMENTS) if with_moments else None
        super().__init__(str(folder), config, tensors, vocabulary)
        if self.has(KEPT_HEAD):
            self.vocabulary, self.kept_vocabulary = None, vocabulary
        self.hub_name, self.hub_commit = self.progress.base_model, self.progress.base_commit

    def fingerprint(self) -> str:
        return f"update {self.progress.update} ({self._checksums[WEIGHTS][:12]})"

    def corpora(self) -> list[TaskConfig]:
        task = self.config.task
        corpora = (TaskConfig(data=x, audio_root=root) for x, root in zip(task.folders, task.audio_roots, strict=True))
        return [corpus for corpus in corpora if "://" not in corpus.data and locate(corpus.data).exists()]

    def weights_digest(self) -> str:
        return self._checksums[WEIGHTS]

    def moment(self, kind: str, name: str) -> Tensor | None:
        """Read one of the optimizer's moments. A parameter that was frozen until now has none."""
        assert self._moments is not None
        stored = self._moments.get(_stored_name(kind, name, self.config))
        return stored.read() if stored else None

    def close(self) -> None:
        super().close()
        self._moments = None

    def _read_state(self) -> tuple[Config, Progress, Vocabulary | None]:
        data = self._read(STATE)
        self._verify(STATE, [data])
        try:
            state = json.loads(data)
            if state["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{self.folder} has format version {state['format_version']}, and this speechpt reads up to "
                    f"{FORMAT_VERSION}. Upgrade speechpt."
                )
            vocabulary = None
            if "vocabulary" in state:
                stored = parse_orthography(state["orthography"], STATE) if "orthography" in state else None
                fields = state["vocabulary"] | {"symbols": tuple(state["vocabulary"]["symbols"])}
                vocabulary = Vocabulary(**fields, orthography=orthography_in(self.folder) or stored)  # it may be edited
            return build_config(state["config"]), Progress(**state["progress"]), vocabulary
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"this speechpt cannot read {self.folder / STATE} ({cause}). Upgrade speechpt.") from None

    def _open_tensors(self, name: str) -> dict[str, Stored]:
        try:
            file = LocalFile(self.folder / name)
            with open(file.path, "rb") as content:
                self._verify(name, iter(partial(content.read, 1 << 20), b""))
            return open_safetensors(file)
        except FileNotFoundError:
            raise DamagedError(self.folder / name, "it is missing") from None
        except SafetensorError as error:
            raise DamagedError(self.folder / name, str(error)) from None

    def _verify(self, name: str, chunks: Iterable[bytes]) -> None:
        digest = hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
        if digest.hexdigest() != self._checksums.get(name):
            raise DamagedError(self.folder / name, f"its checksum is not the one in {CHECKSUMS}")

    def _read(self, name: str) -> bytes:
        """Read a small file. Only a missing one counts as damage, since any other failure may be temporary."""
        try:
            return (self.folder / name).read()
        except FileNotFoundError:
            raise DamagedError(self.folder / name, "it is missing") from None
