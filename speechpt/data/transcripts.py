"""A split's labels, which match its manifest's rows by line number."""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from speechpt.config.geometry import SAMPLE_RATE
from speechpt.data.label_files import spelled_lines
from speechpt.data.manifest import MODEL_LABELLED, Manifest
from speechpt.data.orthographies import respelling
from speechpt.errors import UserError
from speechpt.text.letters import letters_in
from speechpt.text.orthography import ORTHOGRAPHY
from speechpt.text.vocabulary import SPECIALS, WORD_END, Vocabulary, composed, is_special
from speechpt.util.console import count, say
from speechpt.util.paths import Place

MOST_SYMBOLS_PER_SECOND = 100  # in a reference; fast speech has 20
_ALWAYS_SPEAKABLE = 1000  # more symbols
_SLIP_EVIDENCE = 6.0
_HASHED_AT_ONCE = 1 << 22  # ids


@dataclass(frozen=True)
class Transcripts:
    """The transcript of each manifest row. The ids are in one array, which the loader's workers share."""

    file: Place
    texts: list[str]  # the words, for error rates. A train split has none.
    ids: np.ndarray  # of the narrowest unsigned type that holds them
    offsets: np.ndarray  # [clip + 1] into ids
    recased: bool = False  # some letters were taken in the model's case

    @classmethod
    def joined(cls, parts: Sequence["Transcripts"]) -> "Transcripts":
        if len(parts) == 1:
            return parts[0]
        return cls(
            Place(" + ".join(str(part.file) for part in parts)),
            [text for part in parts for text in part.texts],
            np.concatenate([part.ids for part in parts]),
            np.concatenate([[0], *(part.counts for part in parts)]).cumsum(),
            any(part.recased for part in parts),
        )

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.offsets)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for first in range(0, len(self.ids), _HASHED_AT_ONCE):
            digest.update(self.ids[first : first + _HASHED_AT_ONCE].astype("<i4").data)
        digest.update(self.offsets.astype("<i8").data)
        return digest.hexdigest()[:12]

    def targets(self, index: int | np.integer) -> np.ndarray:
        return self.ids[self.offsets[index] : self.offsets[index + 1]].astype(np.int32)


class _Ids(dict[str, int]):
    """The ids of the symbols met so far. One that is no target is counted each time, and gives `len(vocabulary)`."""

    def __init__(self, vocabulary: Vocabulary, ignore_case: bool) -> None:
        self._vocabulary = vocabulary
        self._ignore_case = ignore_case
        self.recased = False
        self.unknown: Counter[str] = Counter()
        self.met_other = False  # such a symbol, since this was last cleared
        self._by_code_point: defaultdict[int, int] = defaultdict(lambda: len(vocabulary))

    def of_letters(self, line: str) -> bytes | None:
        """Look up a line such as `A | C A T |` at once, if it has only single letters that were met before."""
        if line[1::2] != " " * (len(line) // 2):
            return None
        ids = line[::2].translate(self._by_code_point).encode("latin-1")
        return None if len(self._vocabulary) in ids else ids

    def parts_of(self, symbol: str) -> list[str]:
        """Split a multigraph, or a letter with marks, that the model has only the parts of."""
        if len(symbol) == 1 or symbol in self or is_special(symbol):
            return [symbol]
        ways = [self._vocabulary.parts_of(spelling) for spelling in self._spellings(symbol)]
        best = next((x for x in ways if self._vocabulary.id_of(x[0]) is not None), [symbol])
        if len(best) == 1:
            return [symbol]
        self.recased |= "".join(best) != symbol
        return best

    def _spellings(self, symbol: str) -> tuple[str, ...]:
        return (symbol, symbol.lower(), symbol.upper()) if self._ignore_case else (symbol,)

    def __missing__(self, symbol: str) -> int:
        for spelling in self._spellings(symbol):
            if (index := self._vocabulary.id_of(spelling)) is not None:
                self.recased |= spelling != symbol
                self[symbol] = index
                if len(symbol) == 1:
                    self._by_code_point[ord(symbol)] = index
                return index
        self.unknown[symbol] += 1
        self.met_other = True
        return len(self._vocabulary)


def read_transcripts(
    manifest: Manifest,
    vocabulary: Vocabulary,
    labels: str = "ltr",
    allow_unknown: bool = False,
    fix: str = "use a vocabulary that has these symbols",
    ignore_case: bool = False,
) -> Transcripts:
    """Read `<split>.<labels>`; `.wrd` stands in for a missing `.ltr`, and replaces it once it is corrected.

    With `allow_unknown`, the labels are for scoring: symbols that the vocabulary lacks get a warning and its `<unk>`,
    and stay in the texts. Without it they are an error, whose advice ends with `fix`, and no texts are kept.
    """
    file, lines = spelled_lines(manifest, labels, vocabulary)
    if file != manifest.labels(labels) and manifest.labels(labels).exists():
        say(f"Taking the corrections in {file}, and not {manifest.labels(labels).name}.")
    if allow_unknown and labels == "ltr" and (respell := respelling(vocabulary, manifest.file)):
        lines = [_spelled(text, vocabulary) for text in respell([vocabulary.join(line.split()) for line in lines])]
    may_split = labels == "ltr" and not vocabulary.symbols_are_words and manifest.beside(ORTHOGRAPHY).exists()
    no_target = len(vocabulary)
    known = _Ids(vocabulary, ignore_case)
    ids = array("B" if no_target < 2**8 else "H" if no_target < 2**16 else "I")
    offsets, spelled, texts = array("q", [0]), array("q"), []
    first_unknown = 0
    for number, line in enumerate(lines, 1):
        if allow_unknown:
            _check_speakable(file, manifest, number - 1, line)
        if ids.itemsize == 1 and (letters := known.of_letters(line)):
            ids.frombytes(letters)
            spelled.append(len(letters))
        else:
            symbols = (line if WORD_END in vocabulary.ids else line.replace(WORD_END, " ")).split()
            if may_split:
                symbols = [part for symbol in symbols for part in known.parts_of(symbol)]
            row = list(map(known.__getitem__, symbols))
            if known.met_other:
                known.met_other = False
                first_unknown = first_unknown or number
                row = [x for x in (vocabulary.unknown if x == no_target else x for x in row) if x is not None]
            ids.fromlist(row)
            spelled.append(len(symbols))
        offsets.append(len(ids))
        if allow_unknown:
            texts.append(vocabulary.join(line.split()))

    if len(empty := np.flatnonzero(np.equal(spelled, 0))):
        say(f"Warning: {file} has {count(len(empty), 'empty line')}, such as line {empty[0] + 1}. Each means silence.")
    if known.unknown:
        problem = f"{file}, line {first_unknown}: {_describe_unknown(known.unknown, vocabulary)}"
        if not allow_unknown:
            raise UserError(f"{problem} Correct the transcripts, or {fix}.")
        say(f"Warning: {problem} They count as errors.")
    warn_of_slip(file, np.asarray(spelled), manifest.lengths)
    return Transcripts(file, texts, np.asarray(ids), np.asarray(offsets), known.recased)


def _spelled(words: str, vocabulary: Vocabulary) -> str:
    return " ".join(f"{word} {WORD_END}" if is_special(word) else vocabulary.spell(word) for word in words.split())


def symbols_of(manifest: Manifest, labels: str, vocabulary: Vocabulary | None = None) -> list[str]:
    """Return the symbols that a split's transcripts use, sorted. Words are spelled as `vocabulary` spells them."""
    symbols: set[str] = set()
    for line in spelled_lines(manifest, labels, vocabulary)[1]:
        symbols.update(line.split())
    if vocabulary and vocabulary.orthography:  # a head that has a letter and its marks apart knows them already
        symbols = {part for x in symbols for part in (vocabulary.parts_of(x) if len(letters_in(x)) == 1 else [x])}
    return sorted(set(map(composed, symbols)) - set(SPECIALS))


def check_references(manifest: Manifest) -> None:
    """Refuse to score against a model's transcripts."""
    for part in manifest.parts:
        if part.is_model_labelled:
            raise UserError(
                f"{part.file} is model-labelled, so its error rates would show only agreement with that model. Score "
                f"people's transcripts. If a person has checked every line, delete {part.labels(MODEL_LABELLED)}."
            )


def _check_speakable(file: Place, manifest: Manifest, row: int, line: str) -> None:
    """Refuse a reference that no one could say in the clip's time. Scoring it takes memory for frames times letters."""
    seconds = manifest.lengths[row] / SAMPLE_RATE
    most = _ALWAYS_SPEAKABLE + MOST_SYMBOLS_PER_SECOND * seconds
    if len(line) > most and (size := len(line.split())) > most:
        raise UserError(
            f"{file}, line {row + 1}: this transcript has {size:,} symbols for the {seconds:.1f} s of "
            f"{manifest.clip(row).name}, and the limit is {most:,.0f}. Check that it is that clip's."
        )


def _describe_unknown(tally: Counter[str], vocabulary: Vocabulary) -> str:
    first = next(iter(tally))
    commonest = ", ".join(f"{symbol!r} ({times:,})" for symbol, times in tally.most_common(8))
    hint = ""
    if first.swapcase() in vocabulary.ids:
        hint = f" It has {first.swapcase()!r}, so the case differs."
    elif len(first) > 1 and all(letter in vocabulary.ids for letter in first):
        hint = f" Put a space between letters and {WORD_END} after each word, as in `A {WORD_END} C A T {WORD_END}`."
    return (
        f"the vocabulary has no {first!r}.{hint} "
        f"It lacks {count(len(tally), 'symbol')} of this file; the commonest: {commonest}."
    )


def warn_of_slip(file: Place, symbols: np.ndarray, samples: np.ndarray) -> None:
    """Warn if the labels are off by one: a run of transcripts whose lengths fit the neighbouring rows far better."""
    text = np.log(symbols + 1.0)
    audio = np.log(samples + 1.0)
    text -= np.median(text - audio)
    own = np.minimum(np.abs(text - audio), 1)
    for shift, side in ((1, "before"), (-1, "after")):
        neighbours = np.minimum(np.abs(text - np.roll(audio, shift)), 1)
        evidence = np.cumsum(np.append(0, own - 2 * neighbours - 0.02))  # a CUSUM test
        gained = evidence - np.minimum.accumulate(evidence)
        if gained.max() > _SLIP_EVIDENCE:
            first = int(evidence[: gained.argmax()].argmin()) + 1
            say(
                f"Warning: {file}, from about line {first}: each transcript's length suits the row {side} its own. "
                "The labels have probably slipped. Look there for a line or a row that is missing."
            )
