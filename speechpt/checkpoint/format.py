"""One checkpoint: its files, and the checksums that show whether they are whole."""

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor, nn

from speechpt.interop import transformers_format
from speechpt.interop.families import transformers_name
from speechpt.config.load import build_config
from speechpt.config.schema import Config, flatten
from speechpt.text.vocabulary import Vocabulary
from speechpt.errors import UserError
from speechpt.util.paths import Place

FORMAT_VERSION = 1
WEIGHTS, MOMENTS, STATE = "model.safetensors", "optimizer.safetensors", "training_state.json"
CHECKSUMS = "SHA256SUMS"  # of those three. transformers' users edit the other files, and we never read them.

Moments = dict[str, dict[str, Tensor]]  # by kind of moment, then by our parameter name


class DamagedError(UserError):
    def __init__(self, file: Place, cause: str) -> None:
        self.finding = f"{file} is damaged: {cause}"
        super().__init__(f"{self.finding}. Restore it from a copy, or use another checkpoint.")


@dataclass
class Progress:
    """With the seed and the config, this decides all that follows: no random or loader state is stored."""

    update: int = 0
    optimizer_steps: int = 0  # updates that were not skipped
    epoch: float = 0.0
    hours_seen: float = 0.0
    wall: float = 0.0
    manifests: dict[str, str] = field(default_factory=dict)  # fingerprints, by `train` and `valid`
    ranked_from: int = 0  # earlier validations scored another split, or scored it differently


class Snapshot:
    """A copy on the host, which another thread can write while training goes on."""

    def __init__(
        self,
        config: Config,
        progress: Progress,
        model: nn.Module,
        moments: Moments,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        self.update = progress.update
        weights = {name: _host_copy(tensor) for name, tensor in model.state_dict().items()}
        self._tensors = {
            WEIGHTS: transformers_format.weights(weights, config.model),
            MOMENTS: {
                f"{kind}.{transformers_name(name)}": _host_copy(x)
                for kind in moments
                for name, x in moments[kind].items()
            },
        }
        self._json: dict[str, dict] = {
            "config.json": transformers_format.model_config(config),
            "preprocessor_config.json": transformers_format.preprocessor_config(config),
            STATE: {"format_version": FORMAT_VERSION, "progress": asdict(progress), "config": flatten(config)},
        }
        if vocabulary:
            self._json |= transformers_format.ctc_files(config, vocabulary)
            self._json[STATE]["vocabulary"] = asdict(vocabulary)

    def write(self, folder: Place) -> None:
        files: dict[str, Iterable[bytes | memoryview]] = {name: _safetensors(x) for name, x in self._tensors.items()}
        files |= {name: [(json.dumps(content, indent=2) + "\n").encode()] for name, content in self._json.items()}
        checksums = {name: _write_with_checksum(folder / name, chunks) for name, chunks in files.items()}
        (folder / CHECKSUMS).write("".join(f"{checksums[x]}  {x}\n" for x in (WEIGHTS, MOMENTS, STATE)).encode())


def checkpoint_bytes(model: nn.Module) -> int:
    """About: the weights and two moments."""
    return 3 * sum(tensor.nbytes for tensor in model.state_dict().values())


def _host_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().clone() if tensor.is_cpu else tensor.detach().cpu()


def _safetensors(tensors: dict[str, Tensor]) -> Iterator[bytes | memoryview]:
    """The format, piece by piece. The library writes only to a local path, or into a second copy in memory."""
    header: dict[str, dict] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + 4 * tensor.numel()
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield struct.pack("<Q", len(text)) + text
    for tensor in tensors.values():
        yield tensor.reshape(-1).numpy().astype("<f4", copy=False).view("u1").data


def _write_with_checksum(file: Place, chunks: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()

    def counted() -> Iterator[bytes | memoryview]:
        for chunk in chunks:
            digest.update(chunk)
            yield chunk

    file.stream(counted())
    return digest.hexdigest()


class Checkpoint:
    """Read and verified when it is opened. Loading hands its tensors over, so that no copy stays in memory."""

    def __init__(self, folder: Place, with_moments: bool = False, with_weights: bool = True) -> None:
        self.folder = folder
        lines = self._read(CHECKSUMS).decode(errors="replace").lstrip("\ufeff").splitlines()
        self._checksums = {line[64:].strip(" *"): line[:64] for line in lines}
        self.config, self.progress, self.vocabulary = self._read_state()
        self._tensors = {name: self._read_tensors(name) for name in (WEIGHTS, MOMENTS)[: with_weights + with_moments]}

    def describe(self) -> str:
        return f"update {self.progress.update} ({self._checksums[WEIGHTS][:12]})"

    def load_weights(self, model: nn.Module) -> None:
        self._load(WEIGHTS, {transformers_name(name): tensor for name, tensor in model.state_dict().items()})

    def load_moments(self, moments: Moments) -> None:
        named = {f"{kind}.{transformers_name(name)}": x for kind in moments for name, x in moments[kind].items()}
        self._load(MOMENTS, named)

    @torch.no_grad()
    def _load(self, file: str, wanted: dict[str, Tensor]) -> None:
        stored = self._tensors.pop(file)
        for name, tensor in wanted.items():
            if name not in stored or stored[name].shape != tensor.shape:
                raise DamagedError(self.folder / file, f"it has no {name} of the shape {tuple(tensor.shape)}")
            tensor.copy_(stored[name])

    def _read_state(self) -> tuple[Config, Progress, Vocabulary | None]:
        try:
            state = json.loads(self._verified(STATE))
            if state["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{self.folder} has format version {state['format_version']}, and this speechpt reads up to "
                    f"{FORMAT_VERSION}. Upgrade speechpt."
                )
            config, vocabulary = build_config(state["config"]), None
            if config.model.is_ctc:
                vocabulary = Vocabulary(tuple(state["vocabulary"]["symbols"]), state["vocabulary"]["blank"])
            return config, Progress(**state["progress"]), vocabulary
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            cause = str(error).partition("\n")[0]
            raise UserError(f"this speechpt cannot read {self.folder / STATE} ({cause}). Upgrade speechpt.") from None

    def _read_tensors(self, name: str) -> dict[str, Tensor]:
        try:
            return load(self._verified(name))
        except SafetensorError as error:
            raise DamagedError(self.folder / name, str(error)) from None

    def _verified(self, name: str) -> bytes:
        data = self._read(name)
        if hashlib.sha256(data).hexdigest() != self._checksums.get(name):
            raise DamagedError(self.folder / name, f"its checksum is not the one in {CHECKSUMS}")
        return data

    def _read(self, name: str) -> bytes:
        """Any other failure may pass, as a network's does, so it is not called damage."""
        try:
            return (self.folder / name).read()
        except FileNotFoundError:
            raise DamagedError(self.folder / name, "it is missing") from None
