"""Choose the orthography of a run of `speechpt manifest`, and spell the labels by it."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from speechpt.data.orthographies import PROPOSED, is_proposal, orthography_files
from speechpt.errors import UserError
from speechpt.prepare.options import Options
from speechpt.text.letters import visible
from speechpt.text.markup import TAG
from speechpt.text.normalise import normalise
from speechpt.text.numbers import known_language
from speechpt.text.orthography import ORTHOGRAPHY, Orthography, format_orthography, orthography_in, read_orthography
from speechpt.text.proposal import propose
from speechpt.text.vocabulary import DICTIONARY, SPECIALS, WORD_END, read_dictionary, spell
from speechpt.util.console import count, say
from speechpt.util.paths import Place, locate

_WITHIN_A_SENTENCE = re.compile(r"\w,? ([\[<]\w[\w']{0,20}(?: [\w']{1,20}){1,6}[\]>]),? \w")


class Spelling:
    """The rules are those of `--orthography`, or else the user's own in the destination, or else a proposal.

    A split that is added beside others follows the proposal that they have. Make it before the work, so that a mistake
    in a file is refused first.
    """

    def __init__(self, dest: Place, options: Options) -> None:
        self._dest, self._options = dest, options
        self.file = locate(options.orthography) if options.orthography else dest / ORTHOGRAPHY
        self.orthography = read_orthography(self.file) if options.orthography else orthography_in(dest)
        self._is_users = bool(options.orthography or (self.orthography and not is_proposal(dest)))
        self._is_proposed = False
        self._tags: dict[str, str] = {}  # those of the dictionary in `dest` are always kept
        with suppress(UserError):  # there is none, or it is about to be replaced
            symbols = read_dictionary(dest / DICTIONARY).symbols[len(SPECIALS) :]
            self._tags = {symbol.lower(): symbol for symbol in symbols if TAG.fullmatch(symbol)}

    def normalise(self, texts: Sequence[str], has_train: bool) -> tuple[list[str], Counter[str]]:
        """Settle the orthography. Return the texts under it, and counts of what was removed."""
        options = self._options
        is_added = not has_train and any(x.endswith(".wrd") and x != f"{options.split}.wrd" for x in self._dest.names())
        if not self._is_users and not is_added:
            self.orthography = Orthography(raw=True) if options.raw_text else propose(texts, options.text_case)
            self._is_proposed = True
        rules = self.orthography or Orthography()
        if self._is_users and options.raw_text and not rules.raw:
            raise UserError(f"--raw-text would ignore {self.file}. Leave it out, or write `raw: yes` in that file.")
        if self._is_users and "auto" not in (options.text_case, rules.case) and options.text_case != rules.case:
            raise UserError(f"{self.file} has `case: {rules.case}`. Change that line, or leave out --text-case.")
        if rules.language and not known_language(rules.language):
            say(f"Warning: numbers cannot be spelled out in `{rules.language}`. docs/orthography.md lists the codes.")
        if not self.is_raw and not options.keep_tags:
            _warn_of_words_in_brackets(texts, rules)
        return normalise(texts, options.text_case, self._keep_tag, replace(rules, raw=self.is_raw))

    @property
    def is_raw(self) -> bool:
        return self._options.raw_text or bool(self._is_users and self.orthography and self.orthography.raw)

    def spelled(self, words: str) -> str:
        """Spell words as a `.ltr` line, in which a kept tag is one symbol."""
        return " ".join(
            f"{word} {WORD_END}" if TAG.fullmatch(word) and self._keep_tag(word) else spell(word, self.orthography)
            for word in words.split()
        )

    def files(self, labelled_splits: Collection[str]) -> dict[str, bytes]:
        """Return the orthography's files, by name. One that is already in the destination is left as it is."""
        if not (labelled_splits and self.orthography):
            return {}
        files = orthography_files(self.orthography, labelled_splits)
        if self._is_proposed:
            files[ORTHOGRAPHY] = format_orthography(self.orthography, PROPOSED).encode()
        elif self.file.same_as(self._dest / ORTHOGRAPHY):
            del files[ORTHOGRAPHY]
        return files

    def describe(self) -> str:
        """Say which rules were followed, and where to change them."""
        rules = self.orthography or Orthography()
        lists = {
            "keeps": [*rules.keep, *rules.keep_before_letters],
            "deletes": rules.delete,
            "maps": [f"{old} > {new} ({_code_points(old)} > {_code_points(new)})" for old, new in rules.map],
            "has the multigraphs": rules.multigraphs,
            "has the tones": rules.tones,
            "spells numbers in": [rules.language] if known_language(rules.language) else [],
        }
        parts = [
            f"{verb} {' '.join(map(visible, items[:12]))}{' ...' * (len(items) > 12)}"
            for verb, items in lists.items()
            if items
        ]
        parts += ["keeps case"] * (rules.case == "keep")
        opening = f"Proposing the orthography {self.file}" if self._is_proposed else f"Following {self.file}"
        return f"{opening}. It {'; '.join(parts)}." if parts else f"{opening}, which has no special rule."

    def _keep_tag(self, tag: str) -> str | None:
        """Return a tag's symbol, or None to remove it."""
        symbol = "_".join(tag.replace(WORD_END, " ").split())
        if self._options.keep_tags and (symbol not in SPECIALS or symbol == "<unk>"):
            return self._tags.setdefault(symbol.lower(), symbol)
        return self._tags.get(symbol.lower())


def _warn_of_words_in_brackets(texts: Sequence[str], rules: Orthography) -> None:
    """Brackets within a sentence may mark overlap or another language, and not a remark."""
    found = [x[1] for text in texts if (x := _WITHIN_A_SENTENCE.search(text)) and x[1][0] not in rules.delete]
    if found:
        rule = f"delete: {found[0][0]} {found[0][-1]}"
        say(
            f"Warning: words in brackets, such as {found[0]}, are taken as not spoken in "
            f"{count(len(found), 'transcript')}. If they were spoken, add `{rule}` to {ORTHOGRAPHY}."
        )


def _code_points(text: str) -> str:
    return "".join(f"U+{ord(x):04X}" for x in text)
