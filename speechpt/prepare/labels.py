"""Clean the labels, and point out doubtful symbols in them."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from speechpt.errors import UserError
from speechpt.prepare.correction_files import DROP, UNDO, ClipId, text_digest
from speechpt.prepare.corrections import Corrections, Labelled
from speechpt.prepare.options import Options
from speechpt.prepare.spelling import Spelling
from speechpt.prepare.survey import Row, Survey
from speechpt.text.letters import script_of
from speechpt.text.lookalikes import doubts
from speechpt.text.markup import TAG
from speechpt.text.numbers import has_number, known_language
from speechpt.text.orthography import ORTHOGRAPHY, Orthography
from speechpt.text.vocabulary import SPECIALS, WORD_END
from speechpt.util.console import count, say

_RARE_LETTER = 1e-5  # of all letters
_RARE_SCRIPT = 0.1
_BORROWED = 0.002  # of all letters, from which one of another script is part of the alphabet, as Greek ones often are
_LARGEST_ALPHABET = 500  # with more letters, as in Chinese, rare ones are ordinary
_SHARED_SCRIPTS = ("MODIFIER", "COMBINING")
_SHOWN = 5


def clean_transcripts(survey: Survey, options: Options, spelling: Spelling) -> Counter[str]:
    """Normalise the transcripts, and leave out the rows that have no words. Return counts of what was removed."""
    rows = survey.rows
    has_train = any((options.split or row.split or "train") == "train" for row in rows)
    texts, removed = spelling.normalise([row.text or "" for row in rows], has_train)
    if with_bar := next((row for row, text in zip(rows, texts, strict=True) if WORD_END in text), None):
        raise UserError(
            f"the transcript of {with_bar.clip.name} has a `|`, which marks the end of a word in label files. Remove "
            "it, or leave out --raw-text."
        )
    if missing := [row.name for row, text in zip(rows, texts, strict=True) if not text]:
        survey.left_out["it has no transcript, or one with no words"] += missing
    survey.rows = [row._replace(text=text) for row, text in zip(rows, texts, strict=True) if text]
    orthography = spelling.orthography or Orthography()
    if not spelling.is_raw:
        _leave_out_numbers(survey, orthography)
    if survey.rows and spelling.orthography:
        say(spelling.describe())
    _warn_of_doubtful_symbols(survey.rows, orthography)
    return removed


def correct_labels(survey: Survey, as_read: list[Row], corrections: Corrections, spelling: Spelling) -> None:
    """Apply a reviewer's decisions to the cleaned rows. `as_read` has the rows with their source's own texts."""
    if not corrections.all or not survey.rows:
        return
    sources = {(row.clip, row.place): text_digest(row.text or "") for row in as_read}
    clips = [
        Labelled(ClipId.of(x.origin, x.clip.channel), x.clip.name, x.text or "", x.by_model, sources[x.clip, x.place])
        for x in survey.rows
    ]
    verdicts = corrections.apply(clips, replace(spelling.orthography or Orthography(), raw=spelling.is_raw))
    rows = []
    for index, row in enumerate(survey.rows):
        if not (verdict := verdicts.get(index)):
            rows.append(row)
        elif verdict.action == DROP:
            survey.left_out["it was dropped in a review"].append(row.name)
        else:
            source = "corrections" if verdict.label != row.text else row.source
            is_checked = verdict.action != UNDO
            rows.append(
                row._replace(text=verdict.label, by_model=verdict.by_model, source=source, is_checked=is_checked)
            )
    survey.rows = rows


def _leave_out_numbers(survey: Survey, orthography: Orthography) -> None:
    """Digits are not what was said, and a model cannot learn them from their letters' sounds."""
    numbered = [row for row in survey.rows if has_number(TAG.sub("", row.text or ""), orthography.keep)]
    if not numbered:
        return
    reason = "its transcript has a number in digits"
    survey.left_out[reason] += [row.name for row in numbered]
    unwanted = set(map(id, numbered))
    survey.rows = [row for row in survey.rows if id(row) not in unwanted]
    fix = "These can be read in several ways, so write them as they were spoken."
    if not known_language(orthography.language):
        file = ORTHOGRAPHY if survey.rows else "a file for --orthography"
        fix = f"Write them as they were spoken, or name the language in {file}, as in `language: en`."
    say(
        f"Warning: there are numbers in digits in {count(len(numbered), 'transcript')}, such as "
        f"{_example(numbered[0])}, so those clips are left out. {fix} `keep: 0123456789` there trains on digits."
    )


def format_dictionary(lines: Iterable[str]) -> str:
    """Count the symbols of `.ltr` lines."""
    counts: Counter[str] = Counter()
    for line in lines:
        counts.update(line.split())
    ranked = sorted(counts.items(), key=lambda x: (-x[1], x[0]))
    return "".join(f"{symbol} {times}\n" for symbol, times in ranked if symbol not in SPECIALS)


def _example(row: Row) -> str:
    return f"{row.clip.name}: {(row.text or '')[:200]!r}"


def _warn_of_doubtful_symbols(rows: list[Row], orthography: Orthography) -> None:
    texts = [TAG.sub("", row.text or "") for row in rows]
    counts: Counter[str] = Counter()
    words: Counter[str] = Counter()
    for text in texts:
        counts.update(text)
        words.update(text.split())

    def example(symbols: set[str]) -> str:
        return _example(next(row for row, text in zip(rows, texts, strict=True) if not symbols.isdisjoint(text)))

    if digits := set(filter(str.isdecimal, counts)) - {*orthography.keep, *orthography.tones}:
        holding = count(sum(not digits.isdisjoint(text) for text in texts), "transcript")
        say(f"Warning: there are digits in {holding}, such as {example(digits)}. Write numbers as they are spoken.")
    for one, other in doubts(words):
        old, new = next((x, y) for x, y in zip(one, other, strict=True) if x != y)
        say(
            f"Warning: {one!r} and {other!r} differ only in {unicodedata.name(old)} and {unicodedata.name(new)}. If "
            f"those are one letter, add `map: U+{ord(old):04X} > U+{ord(new):04X}` to {ORTHOGRAPHY}."
        )
    if rare := _rare_letters(
        Counter({x: times for x, times in counts.items() if x.isalpha() and x not in orthography.keep})
    ):
        say(f"Warning: the transcripts have {count(len(rare), 'rare symbol')}. Check for mistakes:")
        for letter in rare[:_SHOWN]:
            say(
                f"  {letter} ({unicodedata.name(letter, '?')}), {count(counts[letter], 'time')}, in {example({letter})}"
            )


def _rare_letters(counts: Counter[str]) -> list[str]:
    """Return the letters that hardly occur, or whose script hardly does, the rarest first."""
    scripts: Counter[str] = Counter()
    for letter, times in counts.items():
        scripts[script_of(letter)] += times
    total = counts.total()
    fewest = _RARE_LETTER * total if len(counts) <= _LARGEST_ALPHABET else 0
    foreign = {name for name, times in scripts.items() if times < _RARE_SCRIPT * total and name not in _SHARED_SCRIPTS}
    strays = {x for x in counts if script_of(x) in foreign and counts[x] < max(20, _BORROWED * total)}
    return sorted((x for x in counts if counts[x] < fewest or x in strays), key=lambda x: (counts[x], x))
