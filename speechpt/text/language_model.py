"""An n-gram model in an ARPA or KenLM file, queried through KenLM's bindings."""

import itertools
import math
import mmap
import shutil
import tempfile
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import Any

from speechpt.errors import UserError
from speechpt.text.kneser_ney import BEGIN, END, UNKNOWN
from speechpt.text.vocabulary import Vocabulary, composed, is_unspaced
from speechpt.util.console import say
from speechpt.util.extras import import_extra
from speechpt.util.ledger import content_digest
from speechpt.util.paths import locate
from speechpt.util.text_files import is_gzipped, open_unpacked

State = Any  # KenLM's: the words so far, as far as they matter
_KENLM_MAGIC = b"mmap lm "
_LEAST_SPELLED = 0.5  # of a model's words; under this share, it is for another language or script


class LanguageModel:
    """Threads may share it. A worker process that receives it opens the file again."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._kenlm = import_extra("kenlm", "lm", "a language model")
        self._path = self._local_file()
        config = self._kenlm.Config()
        config.show_progress = False
        config.arpa_complain = self._kenlm.ARPALoadComplain.NONE
        try:
            self._model = self._kenlm.Model(self._path, config)
        except (OSError, UnicodeDecodeError) as error:
            cause = str(error).rpartition("Exception")[2].partition("\n")[0].strip(". )")[:200]
            raise UserError(
                f"{name} is not a whole ARPA or KenLM file ({cause}). Write one from text with `speechpt lm`."
            ) from None
        self.words = sorted(set(self._read_words()) - {UNKNOWN, BEGIN, END})

    def __reduce__(self) -> tuple:
        return LanguageModel, (self._path,)

    def __contains__(self, word: str) -> bool:
        return word in self._model

    def digest(self) -> str:
        with open(self._path, "rb") as file:
            return content_digest(file)

    def ngrams_found(self, words: Sequence[str]) -> int:
        """Count the words after the first that the model has with all the words before them that its order allows."""
        scores = self._model.full_scores(" ".join(words), bos=False, eos=False)
        return sum(length >= min(self._model.order, at + 1) for at, (_, length, _) in enumerate(scores) if at)

    def begins_a_word(self, letters: str) -> bool:
        at = bisect_left(self.words, letters)
        return at < len(self.words) and self.words[at].startswith(letters)

    def start(self) -> State:
        state = self._kenlm.State()
        self._model.BeginSentenceWrite(state)
        return state

    def score(self, state: State, word: str) -> tuple[float, State]:
        """Return the word's natural log-probability, and the state after it."""
        after = self._kenlm.State()
        return self._model.BaseScore(state, word, after) * math.log(10), after

    def has_single_characters(self) -> bool:
        """Return whether it models the characters of scripts without spaces, and not their words."""
        return not any(len(word) > 1 and is_unspaced(word) for word in self.words)

    def case_for(self, vocabulary: Vocabulary) -> str:
        """Return how to write the acoustic model's words for this model: `keep`, `lower` or `upper`.

        Refuse a model whose words the acoustic model cannot spell in any case.
        """
        recase: Any = {"upper": str.upper, "lower": str.lower, "keep": str}[vocabulary.case]
        sample = self.words[:: max(1, len(self.words) // 20_000)]
        as_written = sum(map(vocabulary.can_spell, sample)) / max(1, len(sample))
        recased = sum(vocabulary.can_spell(recase(word)) for word in sample) / max(1, len(sample))
        fix = "Write one that fits with `speechpt lm TEXT --vocabulary CHECKPOINT`."
        lacking = Counter(x for word in sample for x in composed(recase(word)) if x not in vocabulary.letters)
        letters = f" It lacks {', '.join(repr(x) for x, _ in lacking.most_common(8))}." if lacking else ""
        if max(as_written, recased) < _LEAST_SPELLED:
            raise UserError(
                f"the acoustic model's letters spell only {max(as_written, recased):.0%} of the words in {self.name}, "
                f"so it would not help.{letters} {fix}"
            )
        if as_written < _LEAST_SPELLED:
            theirs = "lower" if vocabulary.case == "upper" else "upper"
            say(
                f"Warning: the acoustic model writes {vocabulary.case} case, and {self.name} {theirs} case. Looking "
                f"its words up in {theirs} case. {fix}"
            )
            return theirs
        if as_written < 0.9:
            say(
                f"Warning: the acoustic model cannot spell {1 - as_written:.0%} of the words in {self.name}, for "
                f"their case or their letters.{letters} {fix}"
            )
        return "keep"

    def _local_file(self) -> str:
        """Return a path that KenLM can open: on a disk, and not compressed."""
        file = locate(self.name)
        if not file.exists() or (file.on_disk and file.on_disk.is_dir()):
            raise UserError(f"there is no language model {file}. Write one from text with `speechpt lm`.")
        if file.on_disk and not is_gzipped(file):
            return file.path
        self._copy = tempfile.NamedTemporaryFile(prefix="speechpt_")  # noqa: SIM115
        with open_unpacked(file) as source:
            shutil.copyfileobj(source, self._copy)
        self._copy.flush()
        return self._copy.name

    def _read_words(self) -> list[str]:
        """Read the vocabulary, which the bindings do not list. A binary file ends with it."""
        with open(self._path, "rb") as file:
            if file.peek(len(_KENLM_MAGIC)).startswith(_KENLM_MAGIC):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    if (first := content.rfind(b"<unk>\0")) < 0:
                        raise UserError(f"{self.name} does not list its words. Run build_binary again, without -v.")
                    return content[first:].decode(errors="replace").rstrip("\0").split("\0")
            lines = itertools.dropwhile(lambda line: not line.startswith(b"\\1-grams"), file)
            unigrams = itertools.takewhile(lambda line: not line.startswith(b"\\"), itertools.islice(lines, 1, None))
            return [line.split()[1].decode(errors="replace") for line in unigrams if line.strip()]
