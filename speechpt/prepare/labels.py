"""Decide which rows get labels, clean them, point out doubtful ones, and spell them for fairseq's files."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from speechpt.errors import UserError
from speechpt.prepare.options import Options
from speechpt.prepare.survey import Row, Survey
from speechpt.text.markup import TAG
from speechpt.text.normalise import normalise
from speechpt.text.vocabulary import DICTIONARY, SPECIALS, WORD_END, read_dictionary, spell
from speechpt.util.console import count, say
from speechpt.util.paths import Place

_RARE_LETTER = 1e-5  # of all letters
_RARE_SCRIPT = 0.1
_LARGEST_ALPHABET = 500  # with more letters, as in Chinese, rare ones are ordinary
_SHARED_SCRIPTS = ("MODIFIER", "COMBINING")
_EAST_ASIAN = ("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "HANGUL")
_SHOWN = 5

KeepTag = Callable[[str], str | None]


def tags_to_keep(dest: Place, keep_all: bool) -> KeepTag:
    """Return a function that gives a tag's symbol, or None. The tags of the dictionary in `dest` are always kept."""
    known = {}
    with suppress(UserError):  # there is none, or it is about to be replaced
        symbols = read_dictionary(dest / DICTIONARY).symbols[len(SPECIALS) :]
        known = {symbol.lower(): symbol for symbol in symbols if TAG.fullmatch(symbol)}

    def keep(tag: str) -> str | None:
        symbol = "_".join(tag.replace(WORD_END, " ").split())
        if keep_all and (symbol not in SPECIALS or symbol == "<unk>"):
            return known.setdefault(symbol.lower(), symbol)
        return known.get(symbol.lower())

    return keep


def clean_transcripts(survey: Survey, options: Options, from_a_list: bool, keep_tag: KeepTag) -> Counter[str]:
    """Normalise the transcripts, so that all rows or none have one. Return counts of the characters removed."""
    rows = survey.rows
    removed: Counter[str] = Counter()
    texts = [" ".join((row.text or "").split()) for row in rows]
    if not options.raw_text:
        texts, removed = normalise(texts, options.text_case, keep_tag)
    elif with_bar := next((row for row, text in zip(rows, texts, strict=True) if "|" in text), None):
        raise UserError(
            f"the transcript of {with_bar.clip.name} has a `|`, which marks the end of a word in label files. Remove "
            "it, or leave out --raw-text."
        )
    else:
        texts = [TAG.sub(lambda tag: f" {x} " if (x := keep_tag(tag[0])) else tag[0], text) for text in texts]
        texts = [" ".join(text.split()) for text in texts]
    missing = [row.clip.name for row, text in zip(rows, texts, strict=True) if not text]
    # Unlabelled clips in a folder may be meant for pretraining. In a list they are more likely omissions.
    if from_a_list:
        unlabelled = len(missing) > 0.5 * len(rows)
    else:
        labelled = {row.clip.file for row, text in zip(rows, texts, strict=True) if text}
        unlabelled = len(labelled) < 0.9 * len({row.clip.file for row in rows})
    if unlabelled and not options.labelled_only:
        if len(missing) < len(rows):
            say(
                f"Warning: writing no labels, because there is no transcript for {count(len(missing), 'clip')} of "
                f"{len(rows):,}, such as {missing[0]}. --labelled-only leaves those out."
            )
        survey.rows = [row._replace(text=None, by_model=False) for row in rows]
        return Counter()
    if missing:
        survey.left_out["it has no transcript"] += missing
    survey.rows = [row._replace(text=text) for row, text in zip(rows, texts, strict=True) if text]
    _warn_of_doubtful_symbols(survey.rows)
    return removed


def spelled(words: str, keep_tag: KeepTag) -> str:
    """Spell words as a `.ltr` line, in which a kept tag is one symbol."""
    return " ".join(
        f"{word} {WORD_END}" if TAG.fullmatch(word) and keep_tag(word) else spell(word) for word in words.split()
    )


def format_dictionary(lines: Iterable[str]) -> str:
    """Count the symbols of `.ltr` lines."""
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(line.split())
    ranked = sorted(counts.items(), key=lambda x: (-x[1], x[0]))
    return "".join(f"{symbol} {times}\n" for symbol, times in ranked if symbol not in SPECIALS)


def _warn_of_doubtful_symbols(rows: list[Row]) -> None:
    texts = [TAG.sub("", row.text or "") for row in rows]
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(text)

    def example(symbols: set[str]) -> str:
        row = next(row for row, text in zip(rows, texts, strict=True) if not symbols.isdisjoint(text))
        return f"{row.clip.name}: {(row.text or '')[:200]!r}"

    if digits := set(filter(str.isdecimal, counts)):
        holding = count(sum(not digits.isdisjoint(text) for text in texts), "transcript")
        say(f"Warning: there are digits in {holding}, such as {example(digits)}. Write numbers as they are spoken.")
    if rare := _rare_letters(Counter({x: times for x, times in counts.items() if x.isalpha()})):
        say(f"Warning: the transcripts have {count(len(rare), 'rare symbol')}. Check for mistakes:")
        for letter in rare[:_SHOWN]:
            say(
                f"  {letter} ({unicodedata.name(letter, '?')}), {count(counts[letter], 'time')}, in {example({letter})}"
            )


def _rare_letters(counts: Counter[str]) -> list[str]:
    """Return the letters that hardly occur, or whose script hardly does, the rarest first."""
    scripts: Counter[str] = Counter()
    for letter, times in counts.items():
        scripts[_script(letter)] += times
    total = counts.total()
    fewest = _RARE_LETTER * total if len(counts) <= _LARGEST_ALPHABET else 0
    foreign = {name for name, times in scripts.items() if times < _RARE_SCRIPT * total and name not in _SHARED_SCRIPTS}
    return sorted((x for x in counts if counts[x] < fewest or _script(x) in foreign), key=lambda x: (counts[x], x))


def _script(letter: str) -> str:
    name = unicodedata.name(letter, "?")
    return "CJK" if name.startswith(_EAST_ASIAN) else name.split()[0]
