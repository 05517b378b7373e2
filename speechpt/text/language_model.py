"""An n-gram model in an ARPA or KenLM file, queried through KenLM's bindings."""

import bz2
import gzip
import itertools
import lzma
import math
import mmap
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

from speechpt.errors import StoreError, UserError
from speechpt.text.arpa import MAX_ORDER, RARE, rewrite
from speechpt.text.kneser_ney import BEGIN, END, UNKNOWN
from speechpt.util.console import count, say
from speechpt.util.extras import import_extra
from speechpt.util.ledger import content_digest
from speechpt.util.outputs import content_of
from speechpt.util.paths import locate

State = Any  # KenLM's: the words so far, as far as they matter
_KENLM_MAGIC = b"mmap lm "
_TO_ARPA = "Write it as ARPA with the tool that made it"
_UNREADABLE = {  # by how the file begins
    b"version https://git-lfs": "only a pointer of Git LFS. Fetch the model with `git lfs pull`",
    b"Trie Language Model": f"in Sphinx's binary form. {_TO_ARPA}: `sphinx_lm_convert -ofmt arpa`",
    b"\x11\0\0\0Darpa": f"in Sphinx's binary form. {_TO_ARPA}: `sphinx_lm_convert -ofmt arpa`",
    b"SRILM_BINARY": f"in SRILM's binary form. {_TO_ARPA}: `ngram -lm FILE -write-lm lm.arpa`",
    b"blmt": f"in IRSTLM's binary form. {_TO_ARPA}: `compile-lm --text=yes`",
    b"\xd6\xfd\xb2\x7e": "a graph of OpenFst's. Give the ARPA file that it was made from",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it with `unzstd`",
    b"\x1f\x9d": "packed with compress. Unpack it with `uncompress`",
    b"7z\xbc\xaf": "packed with 7-Zip. Unpack it",
}


def _largest_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    return archive.open(max(archive.infolist(), key=lambda member: member.file_size))


_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"]\0\0": lzma.open,
    b"PK\x03\x04": _largest_member,
}


class LanguageModel:
    """Threads may share it. A worker process that receives it opens the file again."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._kenlm = import_extra("kenlm", "lm", "a language model")
        self._path = self._local_file()
        with open(self._path, "rb") as file:
            head = file.read(64)
        if problem := next((x for magic, x in _UNREADABLE.items() if head.startswith(magic)), None):
            raise UserError(f"{name} is {problem}.")
        self.is_binary = head.startswith(_KENLM_MAGIC)
        self._model = self._load()
        self.words = sorted({x for x in self._read_words() if x in self._model} - {UNKNOWN, BEGIN, END})
        # A model of a closed vocabulary gives an unknown word no chance at all.
        unknown = self._model.score(UNKNOWN, bos=False, eos=False)
        self._unknown_gain = RARE - unknown if unknown < -50 else 0.0

    def __reduce__(self) -> tuple:
        return LanguageModel, (self._path,)

    def digest(self) -> str:
        with open(self._path, "rb") as file:
            return content_digest(file)

    def content(self) -> Iterator[bytes]:
        """Yield the file that KenLM has opened, in pieces."""
        yield from content_of(self._path)  # as a generator, it keeps any temporary copy alive

    def ngrams_found(self, words: Sequence[str]) -> int:
        """Count the words after the first that the model has with all the words before them that its order allows."""
        scores = self._model.full_scores(" ".join(words), bos=False, eos=False)
        return sum(length >= min(self._model.order, at + 1) for at, (_, length, _) in enumerate(scores) if at)

    def start(self) -> State:
        state = self._kenlm.State()
        self._model.BeginSentenceWrite(state)
        return state

    def score(self, state: State, word: str) -> tuple[float, State]:
        """Return the word's natural log-probability, and the state after it."""
        after = self._kenlm.State()
        log10 = self._model.BaseScore(state, word, after) + (self._unknown_gain if word == UNKNOWN else 0)
        return log10 * math.log(10), after

    def _load(self) -> Any:
        """Open the file as it is or, if KenLM refuses that, rewritten."""
        config = self._kenlm.Config()
        config.show_progress = False
        config.arpa_complain = self._kenlm.ARPALoadComplain.NONE
        try:
            return self._kenlm.Model(self._path, config)
        except (OSError, UnicodeDecodeError, MemoryError) as error:
            if self.is_binary:
                cause = f"has an order above {MAX_ORDER}" if "KENLM_MAX_ORDER" in str(error) else "is damaged"
                raise UserError(
                    f"{self.name} is a KenLM binary that {cause}, or is for another version or machine. Fetch it "
                    "again, or give the ARPA file that it was built from."
                ) from None
        for complete in (False, True):
            with open(self._path, "rb") as source:
                self._path = self._written(partial(rewrite, source, self.name, complete=complete))
            with suppress(OSError, UnicodeDecodeError):
                return self._kenlm.Model(self._path, config)
        raise UserError(f"KenLM cannot hold the n-grams of {self.name}. Write a model from text with `speechpt lm`.")

    def _local_file(self) -> str:
        """Return a path that KenLM can open: on a disk, and not compressed."""
        file = locate(self.name)
        if not file.exists() or (file.on_disk and file.on_disk.is_dir()):
            raise UserError(f"there is no language model {file}. Write one from text with `speechpt lm`.")
        head = file.read_range(0, 8)
        unpack = next((x for magic, x in _UNPACKERS.items() if head.startswith(magic)), None)
        if file.on_disk and not unpack:
            return file.path
        with file.open() as source:
            try:
                return self._written(lambda copy: shutil.copyfileobj(unpack(source) if unpack else source, copy))
            except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, OSError) as error:
                if isinstance(error, StoreError) or getattr(error, "errno", None):
                    raise
                raise UserError(f"{file} is packed, and is cut off or damaged. Fetch it again, or unpack it.") from None

    def _written(self, write: Callable[[IO[bytes]], object]) -> str:
        """Return the path of a new file, which lasts as long as this model."""
        copy = tempfile.NamedTemporaryFile(prefix="speechpt_")  # noqa: SIM115
        write(copy)
        copy.flush()
        self._copy = copy
        return copy.name

    def _read_words(self) -> list[str]:
        """Read the vocabulary, which the bindings do not list. A binary file ends with it."""
        with open(self._path, "rb") as file:
            if self.is_binary:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    if (first := content.rfind(b"<unk>\0")) < 0:
                        raise UserError(f"{self.name} does not list its words. Run build_binary again, without -v.")
                    return content[first:].decode(errors="replace").rstrip("\0").split("\0")
            lines = itertools.dropwhile(lambda line: not line.startswith(b"\\1-grams"), file)
            unigrams = itertools.takewhile(lambda line: not line.startswith(b"\\"), itertools.islice(lines, 1, None))
            words = [fields[1] for line in unigrams if len(fields := line.split()) > 1]
        readable = [word.decode(errors="replace") for word in words]
        if (foreign := sum("\ufffd" in word for word in readable)) > 0.01 * len(words):
            say(f"Warning: {count(foreign, 'word')} of {self.name} cannot be read. Save it as UTF-8.")
        return readable
