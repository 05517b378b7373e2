"""The text of a language model: read, normalised as transcripts are, and fitted to an acoustic model's letters."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from speechpt.errors import UserError
from speechpt.text.kneser_ney import UNKNOWN
from speechpt.text.normalise import normalise
from speechpt.text.vocabulary import WORD_END, Vocabulary, composed, split_unspaced
from speechpt.util.console import count, say
from speechpt.util.paths import Place
from speechpt.util.text_files import read_lines

MANY_WORDS = 50_000_000  # which take several GB here. KenLM's `lmplz` works on a disk.


def read_sentences(
    files: Sequence[Place], vocabulary: Vocabulary | None, held_out: Collection[str] = ()
) -> Iterator[list[str]]:
    """Yield the words of each line whose `letters_of` are not `held_out`. An unspellable one becomes `<unk>`."""
    lines = _read(files)
    if not (vocabulary and vocabulary.symbols_are_words):  # phonemes are taken as they are
        lines, removed = normalise(lines, vocabulary.case if vocabulary else "auto")
        if removed:
            say(f"Removed from the text: {_commonest(removed)}.")
    if held_out and (dropped := len(lines) - len(lines := [x for x in lines if letters_of(x) not in held_out])):
        say(f"Leaving out {count(dropped, 'line')} of the text for being transcripts of held-out speech.")
    words = 0
    unspelled: Counter[str] = Counter()
    for line in filter(str.strip, lines):
        sentence = tokens(line, vocabulary)
        words += len(sentence)
        if vocabulary and (unfit := [word for word in sentence if not vocabulary.can_spell(word)]):
            unspelled.update(unfit)
            sentence = [UNKNOWN if word in unspelled else word for word in sentence]
        yield sentence
    if not words:
        raise UserError(f"there are no words in {', '.join(map(str, files))}. Give text, with a sentence on each line.")
    say(f"Read {count(words, 'word')}.")
    if vocabulary and unspelled:
        _report_unspelled(unspelled, words, vocabulary)


def _read(files: Sequence[Place]) -> list[str]:
    lines = []
    words = 0
    for file in files:
        if file.name.endswith(".ltr"):
            raise UserError(f"{file} has single letters. Give the .wrd file beside it, which has the words.")
        for line in read_lines(file):
            lines.append(line)
            before, words = words, words + len(split_unspaced(line))
            if before <= MANY_WORDS < words:
                say(
                    f"Warning: with {file}, the text has over {MANY_WORDS:,} words, and each million takes about "
                    "0.15 GB of memory here. KenLM's `lmplz` needs far less, and --lm takes its files."
                )
    return lines


def letters_of(text: str) -> str:
    """Return a sentence's letters and digits, which are the same however it is cased, spaced and punctuated."""
    return "".join(filter(str.isalnum, composed(text).casefold()))


def tokens(line: str, vocabulary: Vocabulary | None) -> list[str]:
    if vocabulary and (vocabulary.symbols_are_words or not vocabulary.word_ends):
        return vocabulary.spell(line).replace(WORD_END, " ").split()
    return split_unspaced(line)


def _report_unspelled(unspelled: Counter[str], words: int, vocabulary: Vocabulary) -> None:
    letters: Counter[str] = Counter()
    for word, times in unspelled.items():
        letters.update(dict.fromkeys(set(word) - vocabulary.letters, times))
    problem = (
        f"the model cannot spell {unspelled.total():,} of the text's {count(words, 'word')}, such as "
        f"{_commonest(unspelled, 5)}.{f' It lacks the letters {_commonest(letters)}.' if letters else ''}"
    )
    if unspelled.total() > words / 2:
        raise UserError(f"{problem} Give text in the model's language and script.")
    say(f"Warning: {problem} They count as unknown words. To keep them, respell them; write numbers as words.")


def _commonest(tally: Counter[str], most: int = 8) -> str:
    return ", ".join(f"{text!r} ({times:,})" for text, times in tally.most_common(most))
