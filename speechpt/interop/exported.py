"""A recogniser that `speechpt convert --onnx` wrote, open in onnxruntime. Its file holds all that running it needs."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from speechpt.audio.reading import normalized
from speechpt.backend.launch import launched
from speechpt.config.geometry import Geometry
from speechpt.config.schema import TaskConfig
from speechpt.errors import UserError
from speechpt.text.orthography import Orthography, format_orthography, parse_orthography
from speechpt.text.vocabulary import Vocabulary
from speechpt.util.extras import import_extra
from speechpt.util.ledger import digest_of, file_digest
from speechpt.util.paths import Place
from speechpt.util.process import usable_cores

FOLDER = "onnx"
FULL, QUANTIZED = "model.onnx", "model_quantized.onnx"
WEIGHTS_SUFFIX = "_data"  # of the file beside a large graph that holds its weights, as transformers.js names it
INPUT, OUTPUT = "input_values", "logits"
METADATA = "speechpt"  # the key of our description, in the graph's metadata
VERSION = 1


def describe(vocabulary: Vocabulary, geometry: Geometry, normalize_eps: float | None, language: str | None) -> str:
    """Return what `Exported` reads from a graph's metadata. A `normalize_eps` of None leaves the audio as it is."""
    orthography = vocabulary.orthography and format_orthography(vocabulary.orthography).splitlines()
    described = {"version": VERSION, "vocabulary": vocabulary.described(), "orthography": orthography}
    return json.dumps(described | {"geometry": geometry, "normalize_eps": normalize_eps, "language": language})


class Exported:
    """It has the methods of `Pretrained` that a recogniser needs. Threads may share it."""

    def __init__(self, file: Path, source: str, orthography: Orthography | None = None) -> None:
        """`orthography` overrules the file's own."""
        self.source, self._file = source, file
        self.own_language_model: Callable[[], Place | None] = lambda: None
        self._session = _session(file, source)
        metadata = self._session.get_modelmeta().custom_metadata_map
        if METADATA not in metadata:
            raise UserError(f"{source} is another program's export. Write one with `speechpt convert --onnx`.")
        described = json.loads(metadata[METADATA])
        if described["version"] > VERSION:
            raise UserError(f"{source} was exported by a later speechpt. Upgrade speechpt.")
        self.geometry, self.language = Geometry(*described["geometry"]), described["language"]
        self.normalize_eps: float | None = described["normalize_eps"]
        if not orthography and described["orthography"]:
            orthography = parse_orthography(described["orthography"], source)
        fields = described["vocabulary"] | {"symbols": tuple(described["vocabulary"]["symbols"])}
        self.vocabulary = Vocabulary(**fields, orthography=orthography)

    def require_vocabulary(self) -> Vocabulary:
        return self.vocabulary

    def corpora(self) -> list[TaskConfig]:
        return []

    def digest(self) -> str:
        """Return a digest of all that decides the model's output."""
        files = (file_digest(Place(f"{self._file}{suffix}")) for suffix in ("", WEIGHTS_SUFFIX))
        return digest_of(*files, self.vocabulary.orthography and format_orthography(self.vocabulary.orthography))

    def logits(self, wave: np.ndarray) -> np.ndarray:
        """Return [frames, symbols] for one window's samples."""
        if not self.geometry.frames(len(wave)):
            return np.zeros((0, len(self.vocabulary)), np.float32)
        wave = wave if self.normalize_eps is None else normalized(wave, self.normalize_eps)
        return self._session.run([OUTPUT], {INPUT: wave[None].astype(np.float32, copy=False)})[0][0]


def _session(file: Path, source: str) -> Any:
    onnxruntime = import_extra("onnxruntime", "onnx", "an ONNX export")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = max(1, usable_cores() // launched().local_ranks)
    options.enable_mem_pattern = False  # which keeps a plan and a block of memory for each length
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the search needs those cores
    try:
        return onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its own have no common class
        cause = " ".join(str(error).split())[-200:]
        raise UserError(
            f"onnxruntime cannot open {source} ({cause}). Fetch it again, with any file {file.name}{WEIGHTS_SUFFIX}; "
            "in a Git clone, with `git lfs pull`."
        ) from None
