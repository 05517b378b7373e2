"""The symbols of a CTC head, from fairseq's `dict.ltr.txt` or transformers' `vocab.json`."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from speechpt.errors import UserError
from speechpt.text.letters import UNSPACED, composed, letters_in
from speechpt.text.orthography import Orthography
from speechpt.util.text_files import Readable, read_lines, unquote

WORD_END = "|"
DICTIONARY = "dict.ltr.txt"
# fairseq's first four ids. Its blank is id 0, which it calls <s>; transformers needs the blank to be <pad>.
SPECIALS = ("<pad>", "<s>", "</s>", "<unk>")
_SPECIAL = re.compile(r"<.+>|\[.+\]|\{.+\}|\+\+.+\+\+|!SIL|!sil")
_TOKENIZERS = re.compile(r"[<\[](pad|/?s|unk|blank|ctc_blank|bos|eos|cls|sep|mask|unused\d*)[>\]]", re.IGNORECASE)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_GAP = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
_ENTRY = re.compile(
    r"""("(?:[^"]|"")+"|[,;]|[^\s,;]+|\S+)(?:\s+|[,;] ?)"?[0-9][0-9.,' ]{0,20}"?( #fairseq:overwrite)?"""
)
_TITLE = re.compile(r"[^\W\d]{3}\W+[^\W\d]{3}")  # two words: a header above the entries


@dataclass(frozen=True)
class Vocabulary:
    symbols: tuple[str, ...]  # by id
    blank: int = 0
    spaced: bool | None = field(default=None, compare=False)  # `symbols_are_words`, where the model's files say
    orthography: Orthography | None = field(default=None, compare=False)  # of the transcripts that it was trained on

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
        return frozenset({self.blank, *(index for index, x in enumerate(self.symbols) if _TOKENIZERS.fullmatch(x))})

    @cached_property
    def word_ends(self) -> frozenset[int]:
        """The ids that are printed as a space."""
        return frozenset(index for index, x in enumerate(self.symbols) if x == WORD_END or not x.strip()) - self.silent

    @cached_property
    def letters(self) -> frozenset[str]:
        """The characters that a transcript can have, composed and decomposed."""
        unprinted = self.silent | self.word_ends
        text = " ".join(x for index, x in enumerate(self.symbols) if index not in unprinted)
        return frozenset(text + composed(text)) - {" "}

    @cached_property
    def case(self) -> str:
        """`upper` or `lower` if all the letters have that case, and otherwise `keep`."""
        text = "".join(x for x in self.symbols if not is_special(x)).replace("ß", "")
        return "upper" if text.isupper() else "lower" if text.islower() else "keep"

    def can_spell(self, word: str) -> bool:
        if self.symbols_are_words:
            return self.id_of(word) is not None
        return self.letters.issuperset(word) or self.letters.issuperset(unicodedata.normalize("NFD", word))

    def id_of(self, symbol: str) -> int | None:
        """Return a target's id, or None for an unknown symbol and for the blank, which is no target."""
        index = self.ids[symbol] if symbol in self.ids else self._composed.get(composed(symbol))
        return None if index == self.blank else index

    def spell(self, words: str) -> str:
        """Spell words as a `.ltr` line, taking the longest symbol that fits: `A CHIP` may be `A | CH I P |`."""
        if self.symbols_are_words:
            return words
        if self.orthography:
            symbols = spell(composed(words), self.orthography).split()
            return " ".join(part for symbol in symbols for part in self.parts_of(symbol))
        if not self._symbol_pattern:
            return spell(words)
        return " ".join(" ".join(self._symbol_pattern.findall(word + WORD_END)) for word in words.split())

    def parts_of(self, symbol: str) -> list[str]:
        """Split a multigraph or a letter with marks that the head lacks, if it has all the parts."""
        if len(symbol) > 1 and self.id_of(symbol) is None:
            for parts in (letters_in(symbol), list(symbol)):
                if all(self.id_of(part) is not None for part in parts):
                    return parts
        return [symbol]

    def described(self) -> dict[str, Any]:
        """Return the symbols and their meaning as JSON's types, without the orthography."""
        return {"symbols": self.symbols, "blank": self.blank, "spaced": self.spaced}

    @cached_property
    def _symbol_pattern(self) -> re.Pattern[str] | None:
        """Matches one symbol, if any has several letters."""
        long = [
            composed(x) for index, x in enumerate(self.symbols) if len(composed(x)) > 1 and index not in self.silent
        ]
        return re.compile("|".join([*map(re.escape, sorted(long, key=len, reverse=True)), "."])) if long else None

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
        if self.spaced is not None:
            return self.spaced
        plain = [symbol for symbol in self.symbols if not is_special(symbol)]
        return WORD_END not in self.ids and any(len(x) > 1 for x in plain) and not is_unspaced("".join(plain))


def spell(words: str, orthography: Orthography | None = None) -> str:
    """Spell words as fairseq's `.ltr` files do: `A CAT` becomes `A | C A T |`."""
    symbols = orthography.symbols if orthography else list
    return " ".join(" ".join([*symbols(word), WORD_END]) for word in words.split())


def split_unspaced(text: str) -> list[str]:
    """Split into words, and into single characters where the script has no spaces."""
    return _UNSPACED.sub(r" \g<0> ", text).split()


def without_gaps(text: str) -> str:
    """Remove the spaces between characters of a script that needs none."""
    return _GAP.sub("", text)


def is_unspaced(text: str) -> bool:
    """Return whether most of the text is in a script that has no spaces between its words."""
    return len(_UNSPACED.findall(text)) > len("".join(text.split())) / 2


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


def from_tokens(
    ids: Mapping[str, int], size: int, blank: int, word_end: str, lower_case: bool = False, spaced: bool | None = None
) -> Vocabulary:
    """Build the vocabulary for a head of `size` outputs from a tokenizer's ids and options."""
    by_id = {index: token for token, index in ids.items()}
    symbols = [by_id.get(index, f"<unused{index}>") for index in range(size)]
    if word_end != WORD_END and word_end in symbols:
        renamed = {word_end: WORD_END, WORD_END: "\N{BROKEN BAR}"}  # a literal `|` would end words
        symbols = [renamed.get(x, x) for x in symbols]
    elif WORD_END not in symbols:
        symbols = [WORD_END if x == " " else x for x in symbols]
    lowered = [x if is_special(x) else x.lower() for x in symbols]
    return Vocabulary(tuple(lowered if lower_case and len(set(lowered)) == size else symbols), blank, spaced)
