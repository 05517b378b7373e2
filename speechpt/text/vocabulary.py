"""The symbols of a CTC head, from fairseq's `dict.ltr.txt` or transformers' `vocab.json`."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from speechpt.errors import UserError
from speechpt.util.text_files import Readable, read_lines, unquote

WORD_END = "|"
DICTIONARY = "dict.ltr.txt"
# fairseq's first four ids. Its blank is id 0, which it calls <s>; transformers needs the blank to be <pad>.
SPECIALS = ("<pad>", "<s>", "</s>", "<unk>")
_SPECIAL = re.compile(r"<.+>|\[.+\]")
_ENTRY = re.compile(
    r"""("(?:[^"]|"")+"|[,;]|[^\s,;]+|\S+)(?:\s+|[,;] ?)"?[0-9][0-9.,' ]{0,20}"?( #fairseq:overwrite)?"""
)
_TITLE = re.compile(r"[^\W\d]{3}\W+[^\W\d]{3}")  # two words: a header above the entries


@dataclass(frozen=True)
class Vocabulary:
    symbols: tuple[str, ...]  # by id
    blank: int = 0

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def ids(self) -> dict[str, int]:
        return {symbol: index for index, symbol in enumerate(self.symbols)}

    @cached_property
    def unknown(self) -> int | None:
        """The id of the unknown symbol, if there is one."""
        return next((index for symbol, index in self.ids.items() if symbol.lower() in ("<unk>", "[unk]")), None)

    @cached_property
    def silent(self) -> frozenset[int]:
        """The ids that never appear in a transcript: the blank, and the tokenizer's special symbols."""
        return frozenset({self.blank, *(self.ids[symbol] for symbol in SPECIALS if symbol in self.ids)})

    def encode(self, line: str) -> list[int | None]:
        """Return the ids of a `.ltr` line, with None for an unknown symbol and for the blank, which is no target."""
        found = (self.ids[x] if x in self.ids else self._composed.get(composed(x)) for x in line.split())
        return [None if index == self.blank else index for index in found]

    def join(self, symbols: Iterable[str]) -> str:
        """Join symbols into words: `A | C A T |` becomes `A CAT`."""
        separator = " " if self.symbols_are_words else ""
        return " ".join(separator.join(symbols).replace(WORD_END, " ").split())

    @cached_property
    def _composed(self) -> dict[str, int]:
        return {composed(symbol): index for symbol, index in self.ids.items()}

    @cached_property
    def symbols_are_words(self) -> bool:
        """Whether symbols are printed with spaces between them, as phonemes must be."""
        return WORD_END not in self.ids and any(len(x) > 1 and not is_special(x) for x in self.symbols)


def composed(text: str) -> str:
    """Return the text in Unicode NFC, so that composed and decomposed accents compare equal."""
    return unicodedata.normalize("NFC", text)


def is_special(symbol: str) -> bool:
    return bool(_SPECIAL.fullmatch(symbol))


def from_fairseq_symbols(symbols: Sequence[str]) -> Vocabulary:
    """Build the vocabulary from a fairseq `Dictionary`'s symbols, which begin with its four special ones."""
    return Vocabulary((*SPECIALS, *symbols[len(SPECIALS) :]))


def read_dictionary(file: Readable) -> Vocabulary:
    lines: dict[str, int] = {}
    for number, line in enumerate(read_lines(file), 1):
        line = line.strip().rstrip(",;\t")
        entry = _ENTRY.fullmatch(line[:1000])
        if not line or (not lines and not entry and _TITLE.search(line[:1000])):
            continue
        if not entry:
            raise UserError(
                f"{file}, line {number}: expected a symbol, a space and its count, such as `E 120`, but found "
                f"{line[:100]!r}. Correct the line; `{WORD_END}` stands for the space between words."
            )
        symbol = unquote(entry[1]) or entry[1]
        if symbol in lines or symbol in SPECIALS:
            where = f"on line {lines[symbol]}" if symbol in lines else "in every dictionary, before its first line"
            raise UserError(f"{file}, line {number}: {symbol} is already {where}. Remove this line.")
        lines[symbol] = number
    if not lines:
        raise UserError(f"{file} lists no symbols. Write a line such as `E 120` for each, or run speechpt manifest.")
    return Vocabulary((*SPECIALS, *lines))


def from_tokens(ids: Mapping[str, int], size: int, blank: int, word_end: str, lower_case: bool) -> Vocabulary:
    """Build the vocabulary for a head of `size` outputs from a transformers tokenizer's ids and options."""
    by_id = {index: token for token, index in ids.items()}
    symbols = [by_id.get(index, f"<unused{index}>") for index in range(size)]
    if word_end != WORD_END and word_end in symbols:
        renamed = {word_end: WORD_END, WORD_END: "\N{BROKEN BAR}"}  # a literal `|` would end words
        symbols = [renamed.get(x, x) for x in symbols]
    elif WORD_END not in symbols:
        symbols = [WORD_END if x == " " else x for x in symbols]
    lowered = [x if is_special(x) else x.lower() for x in symbols]
    return Vocabulary(tuple(lowered if lower_case and len(set(lowered)) == size else symbols), blank)
