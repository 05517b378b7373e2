"""Take out the notation that depends on the source: speakers' names, silences, line breaks and subtitles' asides.

What becomes a tag here, as `[sil]` does, is removed with the other tags when the text is normalised.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from speechpt.prepare.importers.listing import Entry, Listing
from speechpt.text.markup import TAG, without_markup, without_speaker_tags
from speechpt.text.vocabulary import is_unspaced, split_unspaced

NO_WORDS = "it marks a pause or a sound, and has no words"
GARBLED = "its transcript was once saved in a wrong encoding, and has lost letters"
_SILENCES = r"sil|SIL|sp|SP|pau|h#"
_SILENCE = re.compile(rf"(?<!\S)(?:{_SILENCES})(?!\S)")
_PAUSE = re.compile(rf"{_SILENCES}|[<\[{{](?i:sil|sp|silence|pause|p:?|eps)[>\]}}]|[\W_]*")
_NOT_TRANSCRIBED = re.compile(
    r"spn|nsn|xxx+|www|sounding|sil(ent|ence)?|noise|%ignore%|ignore_time_segment_in_scoring", re.IGNORECASE
)
_PREFIX = re.compile(r"^[-\u2013*> \t]*([^:\uff1a\n]{1,60}?) ?(?::\s+|\uff1a\s*|(?<=[\u3040-\u9fff]):)(?=\S)", re.M)
_ASIDE = re.compile(
    r"(?<![a-z])[(\uff08\uff3b\u3014\[]([^()\uff08\uff09\[\]]{1,200}?)[)\uff09\uff3d\u3015\]]|^\*(.+)\*$"
)
_IN_CAPITALS = re.compile(
    "^(?=.{8,38}$)[A-Z]+(?: [A-Z]+){0,3}$", re.MULTILINE
)  # DOOR SLAMS. A shout has its punctuation.
_HAN, _PINYIN = re.compile("[\u4e00-\u9fff]"), re.compile(r"\b[a-z\u00fc]+[1-6]\b")
_LENGTH_MARK = re.compile(r"[^\W\d_\u3040-\u9fff]:[^\W\d_]")
_LONGEST_TAG = 40
# The sign for a lost character, and UTF-8 that was read as Windows-1252: its first bytes, and those that follow them.
_FOLLOWS = "[\x80-\xbf" + bytes(range(0x80, 0xA0)).decode("cp1252", "ignore") + "]"
_GARBLED = re.compile(
    rf"\ufffd|\xe2\u20ac|[a-z][\xc2-\xc5]{_FOLLOWS}|(?:[\xce-\xd1\xd7-\xd9]{_FOLLOWS}|[\xe0-\xed]{_FOLLOWS}{{2}}){{2}}"
)


def is_pause(text: str) -> bool:
    """Return whether a label marks a silence, as aligners' `sil` and `sp` do."""
    return _PAUSE.fullmatch(text.strip()) is not None


def has_words(text: str) -> bool:
    return not (_NOT_TRANSCRIBED.fullmatch(text.strip()) or is_pause(TAG.sub("", text)))


def plain_words(text: str) -> list[str]:
    """Return the words without tags, punctuation or case, for comparing texts."""
    return split_unspaced(re.sub(r"[^\w\s]", "", TAG.sub("", text).casefold()))


def join_lines(lines: Iterable[str]) -> str:
    """Join with spaces, except where both sides are in a script that has none."""
    parts: list[str] = []
    for line in filter(None, map(str.strip, lines)):
        parts.append(line if not parts or (is_unspaced(parts[-1][-1]) and is_unspaced(line[0])) else f" {line}")
    return "".join(parts)


def read_notation(listing: Listing, raw: bool, keep_tags: bool) -> Counter[str]:
    """Make each entry's text one line of what was said. Return how often each name was removed.

    With `raw`, only subtitles lose their notation.
    """
    removed: Counter[str] = Counter()
    entries = _without_names(listing.entries, raw, removed)
    edges = [words[:1] + words[-1:] for x in entries if len(words := (x.text or "").split()) > 1]
    marks_silences = 2 * sum(any(map(_SILENCE.fullmatch, x)) for x in edges) > len(edges)  # `sil` may be a word too
    cues = [x.text or "" for x in entries if x.is_cue]
    capitals_are_sounds = 2 * sum(map(str.isupper, cues)) < len(cues)
    listing.entries = []
    for entry in entries:
        text = entry.text or ""
        if _GARBLED.search(text):
            entry = entry._replace(doubt=GARBLED)
        if entry.is_cue and capitals_are_sounds:
            text = _IN_CAPITALS.sub(r"[\g<0>]", text)
        text = join_lines(text.split("\n"))
        if entry.is_cue:
            text = _ASIDE.sub(_as_tag, re.sub("[\uff1c\uff1e]", "", text))  # full-width <> hold a narrator's words
        elif not raw:
            text = _without_pinyin(text, removed)
        if marks_silences and not raw:
            text = _SILENCE.sub(r"[\g<0>]", text)
        if not text or has_words(text) or ((keep_tags or raw) and TAG.search(text)):
            listing.entries.append(entry._replace(text=text or None))
        elif entry.start is None:
            listing.entries.append(entry._replace(text=text if raw or TAG.search(text) else None))
        else:
            listing.left_out[NO_WORDS].append(entry.name)
    return removed


def _without_pinyin(text: str, removed: Counter[str]) -> str:
    """Corpora for speech synthesis give each Chinese character's reading too, beside it or on the lines below."""
    if not 1 < len(_HAN.findall(text)) <= 1.25 * len(_PINYIN.findall(text)):
        return text
    removed["pinyin"] += 1
    return re.sub(r"\s*\b[a-z\u00fc]+[1-6]?\b", "", text)


def _as_tag(match: re.Match[str]) -> str:
    """Subtitles describe sounds and name speakers in brackets. A long remark in parentheses may be spoken."""
    inner = " ".join((match[1] or match[2]).split())
    is_spoken = len(inner) > _LONGEST_TAG and match[0][0] == "(" and match[0] != match.string
    return match[0] if is_spoken else f"[{inner[:_LONGEST_TAG]}]"


def _without_names(entries: list[Entry], raw: bool, removed: Counter[str]) -> list[Entry]:
    """Take names from the starts of cues and of a text's lines. A text of one line loses its name when normalised."""
    texts = {n: x.text for n, x in enumerate(entries) if x.text and (x.is_cue or not raw)}
    for n, text in texts.items():
        if ":" in text:  # a time code may stand before a name, which may be in brackets or on a line of its own
            text = "\n".join(without_markup(line, Counter()).strip() for line in text.split("\n"))
            texts[n] = re.sub(r"(?m)^\[([^\[\]]{1,40})\]:", r"\1:", text).replace(":\n", ": ")
    prefixes = {n: found for n, text in texts.items() if (found := _PREFIX.findall(text))}
    by_recording = defaultdict(list)
    for n in texts if prefixes else ():
        if entries[n].is_cue or "\n" in texts[n]:
            by_recording[entries[n].path].append(n)
    times = Counter(prefix for n, found in prefixes.items() if entries[n].is_cue for prefix in found)
    # Where a colon marks a long vowel, any first word may end in one.
    marks_length = 5 * sum(len(_LENGTH_MARK.findall(text)) for text in texts.values()) > len(prefixes) + 4

    def find_names(lines: Iterable[str]) -> set[str]:
        found: Counter[str] = Counter()
        without_speaker_tags(list(lines), found, colon_is_letter=marks_length)
        return {_bare(name[:-1]) for name in found}

    recurring = find_names(
        f"{x}: {n}" for x in times if times[x] > 1 and not x.rpartition(" ")[2].islower() for n in "ab"
    )
    in_corpus = find_names(texts.values()) if 2 * len(prefixes) > len(texts) else set()
    entries = list(entries)

    def take(n: int, names: set[str] | None, remove: bool) -> None:
        """Give an entry its speaker. With no `names`, the prefix of its first line is one."""
        own = [x for x in _PREFIX.finditer(texts[n]) if (_bare(x[1]) in names if names is not None else not x.start())]
        speakers, text = {_bare(match[1]) for match in own}, texts[n]
        for match in reversed(own) if remove else ():
            removed[f"{_bare(match[1])}:"] += 1
            text = text[: match.start()] + text[match.end() :]
        speaker = entries[n].speaker or (speakers.pop() if len(speakers) == 1 else None)
        entries[n] = entries[n]._replace(speaker=speaker, text=text if remove and own else entries[n].text)

    for n in prefixes:
        take(n, in_corpus, remove=False)
    for own in by_recording.values():
        firsts = [match[1] for n in own if (match := _PREFIX.match(texts[n]))]
        names_every_cue = len(firsts) >= 0.9 * len(own) and len(firsts) > min(2, len(set(firsts))) and not marks_length
        names = (
            recurring
            | find_names(line for n in own for line in texts[n].split("\n"))
            | find_names(texts[n] for n in own)
        )
        for n in filter(prefixes.__contains__, own):
            take(n, None if names_every_cue and entries[n].is_cue else names, remove=True)
    return entries


def _bare(prefix: str) -> str:
    """Return a name without what follows it in parentheses, such as pronouns."""
    return re.sub(r"(?<=\S)\s*[(\uff08\[].*", "", prefix).strip()
