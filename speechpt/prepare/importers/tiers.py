"""Choose, once for a corpus, the tiers that hold the spoken words, and join a tier's words into utterances."""

import bisect
import fnmatch
import itertools
import re
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from speechpt.errors import UserError
from speechpt.prepare.importers.documents import Annotation, Document, Tier, simultaneous
from speechpt.prepare.importers.names import LANGUAGE, OTHER, SPEECH, role_of
from speechpt.prepare.importers.notation import has_words, is_pause, join_lines, plain_words
from speechpt.text.vocabulary import is_unspaced
from speechpt.util.console import count

PAUSE = 0.5  # seconds between words that end an utterance
_SAMPLE = 500  # annotations that show what a tier holds
_LONGEST_PHONE = 0.13  # seconds, as a median
_SHOWN = 20  # tiers
_VAGUE = re.compile(r"(?<![a-z])(?:text[eo]?|sentence|phrase|frase|satz)s?(?![a-z])", re.IGNORECASE)
_ENGLISH = re.compile(r"(?<![a-z])en(?:g|glish)?(?![a-z])", re.IGNORECASE)
_NOBODY = ("", "***", "?", "unknown", "unspecified")


class TierChoice:
    """The judgement of all the documents of one format. `asked` is the value of `--tier`."""

    def __init__(self, documents: dict[str, Document], asked: str | None) -> None:
        self._documents, self._asked = documents, asked
        self._by_name: dict[str, list[Tier]] = defaultdict(list)
        for document in documents.values():
            for tier in document.tiers:
                self._by_name[tier.name].append(tier)
        self._filled = {name for name, tiers in self._by_name.items() if any(map(_spoken, tiers))}
        self._is_subtitles = any(document.is_subtitles for document in documents.values())
        self._roles = {name: _role(tiers, self._is_subtitles) for name, tiers in self._by_name.items()}
        for document in documents.values():  # a tier whose words an aligner or tokeniser has split up is the transcript
            split = [x for x in document.tiers if self._roles[x.name] == SPEECH and is_of_words(x)]
            for tier, words in itertools.product(document.tiers, split):
                if self._roles[tier.name] is None and not is_of_words(tier) and _shared_words([tier], [words]) > 0.7:
                    self._roles[tier.name] = SPEECH
        self._names = {name for name in self._by_name if is_asked_for(name, asked)} if asked else self._choose()

    @property
    def finds_nothing(self) -> bool:
        """Return whether there are tiers with text, and none of them is taken."""
        return bool(self._filled) and not self._names & self._filled

    def taken(self, file: str) -> list[Tier]:
        tiers = [tier for tier in self._documents[file].tiers if tier.name in self._names]
        if self._asked:  # a tier with no name is taken only if no other was meant
            return [tier for tier in tiers if tier.name.strip()] or tiers
        sentences = [tier for tier in tiers if _spoken(tier) and not is_of_words(tier)]
        tiers = [x for x in tiers if x in sentences or not any(_is_within(x, other) for other in sentences)]
        for one, other in itertools.combinations(tiers, 2):
            if are_rivals(one, other) and [x.text for x in one.filled] != [x.text for x in other.filled]:
                raise self.ask(f"{one.name} and {other.name} in {file} could both be the transcript")
        return tiers

    def why_not(self, tier: Tier) -> str:
        if self._asked:
            return "--tier does not name the tier"
        if tier.name in self._names:
            return "the tier divides another into words (--tier takes it)"
        if self._roles[tier.name] == OTHER:
            return "the tier holds translations, analysis or notes (--tier takes it)"
        return "the tier is not known to hold the spoken words (--tier takes it)"

    def is_another_speaker(self, tier: Tier, taken: Sequence[Tier]) -> bool:
        """Return whether a tier that was not taken shows when somebody else talks."""
        role = self._roles[tier.name]
        if role in (OTHER, LANGUAGE) or self._is_subtitles or any(are_rivals(tier, other) for other in taken):
            return False
        if voice_of(tier) or any(map(voice_of, taken)):
            return bool(voice_of(tier)) and voice_of(tier) not in map(voice_of, taken)
        return not tier.parent and not any(map(is_of_words, [tier, *taken])) and role == self._roles[taken[0].name]

    def speaker(self, tier: Tier, taken: Sequence[Tier]) -> str | None:
        """Where tiers have no participant, their names may be those of the speakers."""
        are_several = len(taken) > 1 or (len(self._names) > 1 and role_of(tier.name) is None)
        return voice_of(tier) or (tier.name if are_several and not self._is_subtitles else None)

    def _choose(self) -> set[str]:
        named = {name for name, role in self._roles.items() if role == SPEECH}
        possible = {name for name in self._filled if self._roles[name] in (None, LANGUAGE)}
        # What depends on a transcript is its translation or analysis, also where that transcript is still empty.
        parents = {name for name in possible if self._roles[name] is None}
        possible = {name for name in possible if not any(tier.parent in parents for tier in self._by_name[name])}
        for name, other in sorted(self._doubtful_pairs(named & self._filled, parents)):
            if _shared_words(self._by_name[name], self._by_name[other]) < 0.3:
                raise self.ask(f"{name} and {other} could both be the transcript")
        if named:  # and the tiers that stand in for those in other files, if they are in the same language
            for names in ({tier.name for tier in document.tiers} for document in self._documents.values()):
                possible -= names if names & named else set()
            spoken = [tier for name in named for tier in self._by_name[name]]
            return named | {x for x in possible & parents if _shared_words(self._by_name[x], spoken) > 0.3}
        declared = {name for name, role in self._roles.items() if role != OTHER} - {"default"}
        if len(declared) > 1 and any(self._roles[name] == LANGUAGE for name in possible):
            raise self.ask("a tier that is named after a language may be a translation")
        for file, document in self._documents.items():
            voices = [voice_of(tier) for tier in document.tiers if tier.name in possible]
            if len(voices) > 1 and len(set(voices) - {None}) < len(voices):
                raise self.ask(f"several tiers of {file} could be the transcript")
        return possible

    def _doubtful_pairs(self, named: set[str], unknown: set[str]) -> set[tuple[str, str]]:
        """Pair each tier that is named as speech with any of an unknown name that it may be a translation of.

        That is its parent or, since a name such as `Text` fits a translation too, a sibling about the same speech.
        """
        pairs = {(x, tier.parent) for x in named for tier in self._by_name[x] if tier.parent in unknown}
        vague = {name for name in named if _VAGUE.search(name) and role_of(_VAGUE.sub("", name)) != SPEECH}
        # A tier that is named English, beside one named `Text`, is the translation.
        languages = {x for x in self._filled if self._roles[x] == LANGUAGE and not _ENGLISH.search(x)}
        siblings: dict[tuple[str, str], list[tuple[Tier, Tier]]] = defaultdict(list)
        for document in self._documents.values():
            for tier, other in itertools.product((x for x in document.tiers if x.name in vague), document.tiers):
                if (other.name in unknown or other.name in languages) and other.parent in ("", tier.parent):
                    siblings[tier.name, other.name] += [(tier, other)] if tier.filled and other.filled else []

        def could_translate(tier: Tier, other: Tier) -> bool:
            is_alike = is_of_words(tier) == is_of_words(other) and 2 * len(other.filled) > len(tier.filled)
            return is_alike and _is_within(tier, other)

        # Where no file has both filled in, their times do not tell.
        pairs |= {names for names, both in siblings.items() if not both or any(could_translate(*x) for x in both)}
        return pairs

    def ask(self, problem: str) -> UserError:
        lines, names = [], sorted(self._filled, key=lambda name: (self._roles[name] == OTHER, name))
        for name in names[:_SHOWN]:
            texts = [x.text for tier in self._by_name[name] for x in tier.filled if has_words(x.text)]
            lines.append(f"\n  {name}: {count(len(texts), 'annotation')}, such as {texts[0][:60]!r}")
        return UserError(
            f"{problem}. Name the tiers that have the spoken words, with commas between, as in --tier "
            f"{shlex.quote(names[0])}. --no-labels lists the recordings alone. The tiers are:{''.join(lines)}"
        )


def is_asked_for(name: str, asked: str) -> bool:
    """`asked` has names or patterns, such as `tx@*`, with commas between. Most subtitles' tier has no name."""
    patterns = [pattern.strip() for pattern in asked.split(",")]
    return name.strip() in ("", asked, *patterns) or any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def voice_of(tier: Tier) -> str | None:
    """Return the participant, who may also be in the name: `tx@Anna`, or an aligner's `Anna - words`."""
    if tier.participant.lower() not in _NOBODY:
        return tier.participant
    match = re.fullmatch(r".*@(.+)|(.+) - (?:word|phone|utterance)s?", tier.name)
    return match[1] or match[2] if match else None


def _spoken(tier: Tier) -> list[Annotation]:
    return list(itertools.islice((x for x in tier.annotations if not x.fault and has_words(x.text)), _SAMPLE))


def _role(tiers: list[Tier], is_subtitles: bool) -> str | None:
    """Judge the tiers of one name by that name, their linguistic type and what they hold."""
    tier = tiers[0]
    if is_subtitles:
        return OTHER if role_of(tier.name, abbreviations=False) == OTHER else SPEECH
    rest = re.sub(rf"(?<![^\W_]){re.escape(tier.participant)}(?![^\W_])", "", tier.name)
    if not tier.parent and tier.name == "".join(word[0] for word in tier.participant.upper().split()):  # initials
        rest = ""
    role = OTHER if tier.name.startswith("%") else role_of(rest)  # CHAT's dependent tiers begin so
    if role is None and not re.search(r"\w", rest):
        role = role_of(tier.name) if len(tier.name) > 3 and role_of(tier.name) else SPEECH  # it has its speaker's name
    elif role is None and (by_type := role_of(tier.kind)) != SPEECH:
        role = by_type
    elif role is None and not tier.parent and not re.search("te?xt|phrase", tier.kind, re.I):  # those fit any tier
        role = SPEECH
    samples = [sample for x in tiers if (sample := _spoken(x))]
    if 2 * sum(map(_are_numbers, samples)) > len(samples):
        return OTHER
    sample = list(itertools.islice(itertools.chain.from_iterable(samples), _SAMPLE))
    if (role is None or not tier.name) and len(sample) > 1 and _median_words(sample) == 1:
        are_codes = 4 * max(2, len({x.text for x in sample})) <= min(len(sample), 80)
        return OTHER if are_codes or statistics.median(x.end - x.start for x in sample) < _LONGEST_PHONE else role
    return role


def _are_numbers(sample: list[Annotation]) -> bool:
    """Return whether the annotations only count the utterances, as `story.001` does."""
    stems = [re.sub(r"\d+", "", x.text) for x in sample if re.fullmatch(r"(\S+ )?\S*\d[a-z]?", x.text.strip())]
    return 2 * len(stems) > len(sample) and len(set(stems)) <= max(1, len(stems) / 4)


def _median_words(sample: list[Annotation]) -> float:
    return statistics.median(len(x.text) // 5 + 1 if is_unspaced(x.text) else len(x.text.split()) for x in sample)


def is_of_words(tier: Tier) -> bool:
    """Return whether a tier has an annotation for each word, which is too short a clip."""
    if len(sample := _spoken(tier)) < 2 or _median_words(sample) > 1:
        return False
    follow_closely = statistics.median(b.start - a.end for a, b in itertools.pairwise(sample)) < 0.1
    seconds = statistics.median(x.end - x.start for x in sample)
    return len({x[:2] for x in sample}) < len(sample) or seconds < (1.5 if follow_closely else 1)


def _shared_words(tiers: Sequence[Tier], others: Sequence[Tier]) -> float:
    """Return the share of the first tiers' words that the others have too."""

    def words(group: Sequence[Tier]) -> list[str]:
        return plain_words(" ".join(x.text for tier in group[:100] for x in tier.filled))

    own, known = words(tiers), set(words(others))
    return sum(word in known for word in own) / max(len(own), 1)


def _times(one: Tier, other: Tier) -> tuple[float, float, float]:
    """Return the seconds that two tiers share, and those of each."""
    spans = [{(x.start, x.end, tier) for x in tier.filled if not is_pause(x.text)} for tier in (one, other)]
    first, second = (sum(end - start for start, end, _ in own) for own in spans)
    return sum(end - start for start, end in simultaneous(spans[0] | spans[1])), first, second


def _are_two_people(one: Tier, other: Tier) -> bool:
    return len({voice_of(one), voice_of(other)} - {None}) == 2


def _is_within(words: Tier, sentences: Tier) -> bool:
    shared, own, _ = _times(words, sentences)
    return shared > own / 2 and not _are_two_people(words, sentences)


def are_rivals(one: Tier, other: Tier, least: bool = False) -> bool:
    """Return whether two tiers are about the same speech. With `least`, it may be only part of the longer one."""
    if _are_two_people(one, other):
        first, second = ({x[:2] for x in tier.filled} for tier in (one, other))
        return len(first & second) > 0.7 * max(len(first), len(second))
    shared, *each = _times(one, other)
    return shared > 0.7 * (min(each) if least else max(each))


def utterances(tier: Tier, document: Document, longest: float) -> Iterator[Annotation]:
    """Yield the annotations, with words joined: within their parent annotation, or else between pauses."""
    whole = []
    for _, group in itertools.groupby(tier.annotations, lambda x: x[:2] if x.key and not x.fault else x):
        whole.append(_joined(list(group)))
    if not is_of_words(Tier("", whole)):
        yield from whole
        return
    parent = next((x for x in document.tiers if x.name == tier.parent and tier.parent), Tier(""))
    has_utterances = not is_of_words(parent) or _are_numbers(_spoken(parent))
    parents = sorted(x[:2] for x in parent.annotations if has_utterances and not x.fault)
    runs: list[list[Annotation]] = [[]]
    for word in whole:
        if word.fault or word.is_draft or not has_words(word.text):
            yield word
            if word.fault or not word.text.strip() or not is_pause(word.text):  # what is said here is not known
                runs.append([])
            continue
        if runs[-1]:
            last = runs[-1][-1]
            before, now = (bisect.bisect(parents, (x.start, float("inf"))) for x in (last, word))
            gap = word.start - last.end
            if before != now or word.speaker != last.speaker or gap < -PAUSE or gap >= PAUSE * (4 if parents else 1):
                runs.append([])
        runs[-1].append(word)
    for run in filter(None, runs):
        yield from map(_joined, _cut_at_gaps(run, longest))


def _cut_at_gaps(words: list[Annotation], longest: float) -> Iterator[list[Annotation]]:
    """Cut what is longer than `longest` seconds at the widest gap between half that length and all of it."""
    first, ends = 0, [word.end for word in words]
    while first < len(words):
        end = max(first + 1, bisect.bisect(ends, words[first].start + longest, first))
        if end < len(words):
            places = range((first + end + 1) // 2, end + 1)
            end = max(places, key=lambda n: (round(words[n].start - ends[n - 1], 2), n))
        yield words[first:end]
        first = end


def _joined(parts: list[Annotation]) -> Annotation:
    return parts[0]._replace(end=parts[-1].end, text=join_lines(x.text for x in parts)) if parts[1:] else parts[0]
