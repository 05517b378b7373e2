"""Read subtitles: SRT, WebVTT, SBV and ASS. Every timed line gives a cue, with a fault if it is damaged."""

import html
import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from speechpt.prepare.importers.documents import Annotation, Document, Tier, annotation
from speechpt.prepare.importers.notation import plain_words
from speechpt.prepare.importers.times import seconds_or_none
from speechpt.text.letters import script_of
from speechpt.text.vocabulary import split_unspaced

_CLOCK = r"\d+(?:: ?\d+){1,3}(?:[.,]\d+)?"
_TIMING = re.compile(
    rf"(\[)?({_CLOCK}|\d+\.\d+) ?s? *(?:[-\u2013\u2014]+ ?>|\u2192|,(?=\d+:)) *({_CLOCK}|\d+\.\d+)s?(\]|\s|$)(.*)"
)
# A line with an arrow and a digit, or one with a clock's time and next to no letters.
_LIKE_A_TIMING = re.compile(r"(?=[^<]*--+>)[^<]*\d|(?=[^<]*\d:\d\d[:.,]\d\d)[\W\d]*(?:[^\W\d][\W\d]*){0,2}$")
_SETTINGS = re.compile(r"(?:\s*\w+:\S+)*\s*")
_NOT_A_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_VOICE = re.compile(r"<v(?:\.\S+)?\s+([^<>]+)>")
_LINE_BREAK = re.compile(r"<br ?/?>|\\N", re.IGNORECASE)
_MARKUP = re.compile(  # the readings above ruby text, styles, and the times of words
    r"<r[tp]>[^<]*|</?(?:[bcisuv]|em|font|lang|r[btp]|ruby|span|strong)(?:[ .][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}", re.I
)
_CREDIT = re.compile(
    r"\b(?:amara|opensubtitles)\.(?:org|com)\b|^\W*(?:subtitle[sd]|caption(?:s|ed|ing)|sync(?:ed)?)(?: \S+){0,2} by\b",
    re.IGNORECASE,
)
_ASS_FIELDS = "layer,start,end,style,name,marginl,marginr,marginv,effect,text"
_ASS_MARKUP = re.compile(r"\{[^{}]*\\p[1-9][^{}]*\}[^{]*|\{[^{}]*\}")  # drawings and styles
_SENTENCE = re.compile(r"[\w\u00bf\u00a1][^:]*[.?!]")  # with no dash or name that marks another speaker
_TOUCHING = 0.05  # seconds
_LONGEST_CUE = 7.0  # seconds
CARRIED_OVER = "it only shows the text of the cue before"


def has_cues(lines: Sequence[str]) -> bool:
    return any(_TIMING.fullmatch(line.strip()) for line in lines[:50])


def read_cues(lines: Sequence[str]) -> Document:
    """Read SRT, WebVTT, SBV, or the `[00:01.000 --> 00:04.000] words` that Whisper prints."""
    lines = [line.strip().strip("\u200e\u200f\u202a\u202b\u202c") for line in lines]  # marks of direction
    step = 1 if any(lines[1::2]) else 2  # line ends that were converted twice leave every other line blank
    lines = lines[::step]
    starts = [n for n, line in enumerate(lines) if _TIMING.fullmatch(line) or _LIKE_A_TIMING.match(line)]
    numbered = bool(starts) and starts[0] > 0 and lines[starts[0] - 1].isdecimal()

    def identifier(timing: int) -> str:
        """Return the line above a timing, if that names the cue and is not the text of the one before."""
        above = lines[timing - 1] if 0 < timing < len(lines) else ""
        stands_apart = timing < 2 or (not lines[timing - 2] and timing - 3 not in timings)
        return above if (above.isdecimal() and numbered) or (stands_apart and timing - 1 not in timings) else ""

    timings = set(starts)
    cues = []
    for first, following in itertools.pairwise([-1, *starts, len(lines)]):
        body = range(first + 1, following - bool(identifier(following)))
        blocks = [list(block) for filled, block in itertools.groupby(body, lambda n: bool(lines[n])) if filled]
        blocks = [x for x in blocks if (x[0] == first + 1 and first >= 0) or not _NOT_A_CUE.match(lines[x[0]])]
        # After a blank line, a number begins a cue that has lost its times. Other text may be either that or more text.
        lost = [n for n, block in enumerate(blocks) if block[0] > first + 1 and lines[block[0]][0].isdecimal()]
        own = blocks[: min(lost, default=len(blocks))] if first >= 0 else []
        if first >= 0:
            cue = _cue(lines[first], [lines[n] for block in own for n in block], first * step + 1)
            number, next_number = identifier(first), identifier(following)
            is_whole = number.isdecimal() and (following == len(lines) or next_number[-9:] == str(int(number[-9:]) + 1))
            if len(own) > 1 and not is_whole:
                fault, own = "text with no times follows it, and may be part of it", own[:1]
                cue = cue._replace(text=" ".join(lines[n] for n in own[0]), fault=fault)
            cues.append(cue)
        for block in blocks[len(own) :]:
            text = " ".join(lines[n] for n in block if re.search(r"[^\W\d]{2}", lines[n]))
            cues.append(annotation(None, None, text, block[0] * step + 1))
    return _as_speech({"": cues})


def _cue(timing: str, lines: list[str], number: int) -> Annotation:
    start = end = None
    if match := _TIMING.fullmatch(timing):
        start, end = (seconds_or_none(re.sub(r":(?=\d{3}$)", ".", x.replace(" ", ""))) for x in match.group(2, 3))
        if match[1] or not _SETTINGS.fullmatch(match[5]):
            lines = [match[5], *lines]
    text = "\n".join(lines)
    voices = set(_VOICE.findall(text))
    text = html.unescape(_MARKUP.sub("", _LINE_BREAK.sub("\n", text)).replace("\\h", " "))
    return annotation(start, end, text, number, html.unescape(voices.pop()).strip() if len(voices) == 1 else None)


def read_ass(lines: Sequence[str]) -> Document:
    """Read SubStation Alpha. Each style is a tier, since signs and second languages have styles of their own."""
    fields = _ASS_FIELDS.split(",")
    styles = defaultdict(list)
    for number, line in enumerate(lines, 1):
        kind, _, rest = line.strip().partition(":")
        names = rest.lower().replace(" ", "").replace("actor", "name").split(",")
        if kind.lower() == "format" and "start" in names:
            fields = names
        elif kind.lower() in ("dialogue", "comment") or re.search(r"\d:\d\d:\d\d\.\d+,", line):
            event = dict(zip(fields, (cell.strip() for cell in rest.split(",", len(fields) - 1)), strict=False))
            start, end = (seconds_or_none(event.get(x, "")) if "text" in event else None for x in ("start", "end"))
            text = re.sub(r"\\[Nn]", "\n", _ASS_MARKUP.sub("", event.get("text", rest))).replace("\\h", " ")
            cue = annotation(start, end, text, number, event.get("name") or None)
            if kind.lower() != "dialogue":
                cue = cue._replace(fault="it is a comment, and no dialogue")
            styles[event.get("style", "").lstrip("*")].append(cue)
    return _as_speech({name: sorted(cues, key=lambda cue: cue.start) for name, cues in styles.items()})


def _as_speech(cues_by_tier: dict[str, list[Annotation]]) -> Document:
    tiers = []
    for name, cues in cues_by_tier.items():
        cues = [cue._replace(text="\n".join(filter(None, map(str.strip, cue.text.split("\n"))))) for cue in cues]
        cues = [
            cue._replace(fault="it credits the subtitles' makers") if _CREDIT.search(cue.text) else cue for cue in cues
        ]
        tiers += _by_language(Tier(name, list(_joined_if_divided(_without_carried_text(cues)))))
    return Document(tiers, is_subtitles=True)


def repeated_start(before: str, text: str) -> int:
    """Return how many characters at the start of `text` end `before`. They are whole lines, or at least three words."""
    flat, flat_before = text.replace("\n", " "), before.replace("\n", " ")
    ends = (match.start() for match in re.finditer(r"\s|$", flat[:1000]))
    for end in reversed([end for end in ends if end and flat_before.endswith(flat[:end])]):
        edge = before[-end - 1 : -end]
        if edge in ("", "\n") or (edge == " " and len(split_unspaced(flat[:end])) >= 3):
            return end
    return 0


def _without_carried_text(cues: list[Annotation]) -> list[Annotation]:
    """In captions that roll up or grow, keep only what each cue adds."""
    shown = [n for n, cue in enumerate(cues) if cue.text]
    carried = {n: size for m, n in itertools.pairwise(shown) if (size := repeated_start(cues[m].text, cues[n].text))}
    rolls = any(size < len(cues[n].text) for n, size in carried.items())
    if rolls and 3 * len(carried) >= len(shown):
        for n, size in carried.items():
            rest = cues[n].text[size:].strip()
            cues[n] = cues[n]._replace(text=rest) if rest else cues[n]._replace(fault=CARRIED_OVER)
    return cues


def _joined_if_divided(cues: list[Annotation]) -> Iterator[Annotation]:
    """Join the pieces of a cue that was divided, where a stream's segment ends or to highlight each word."""
    for _, same in itertools.groupby(cues, lambda cue: (cue.text, cue.speaker, cue.fault)):
        first, *rest = run = list(same)
        touching = all(abs(b.start - a.end) <= _TOUCHING for a, b in itertools.pairwise(run))
        seconds = run[-1].end - first.start
        if touching and not first.fault and (seconds < len(run) or (len(run) == 2 and seconds <= _LONGEST_CUE)):
            run = [first._replace(end=run[-1].end), *(cue._replace(fault=CARRIED_OVER) for cue in rest)]
        yield from run


def _words_keep_to_one_line(cues: list[list[str]]) -> bool:
    """Return whether the words that recur do so only above or only below. In one language, they stand in both lines."""
    if sum(len(lines) == 2 for lines in cues) < 0.9 * len(cues):
        return False
    sides = [{tuple(plain_words(lines[n])) for lines in cues if len(lines) == 2} for n in (0, 1)]
    # A word counts once for each word before it, so that a refrain or a drill's frame is no evidence.
    contexts = [{pair for words in side for pair in itertools.pairwise(("", *words))} for side in sides]
    above, below = (Counter(word for _, word in pairs) for pairs in contexts)
    repeats = [sum(n - 1 for word, n in x.items() if word not in y) for x, y in ((above, below), (below, above))]
    return min(repeats) >= 5 and sum(repeats) >= 16 + 5 * len(above.keys() & below.keys())


def _by_language(tier: Tier) -> list[Tier]:
    """Make two tiers of subtitles in which most cues have a line in one language above a line in another.

    The lines then differ in script, or they are whole sentences that end alike and have next to no word in common,
    or each has words of its own.
    """

    def script(line: str) -> str:
        return statistics.mode([script_of(letter) for letter in line[:40] if letter.isalpha()] or [""])

    pairs = [cue.text.split("\n") for cue in tier.filled[:200]]
    two_scripts = sum(len(x) == 2 and len(set(map(script, x)) - {""}) == 2 for x in pairs)
    alike = [x for x in pairs if len(x) == 2 and x[0][-1] == x[1][-1] and _SENTENCE.fullmatch(x[1])]
    above, below = ([word for x in alike for word in plain_words(x[n])] for n in (0, 1))
    two_languages = len(alike) >= 10 and sum(map(set(above).__contains__, below)) < 0.15 * len(below)
    if 2 * max(two_scripts, len(alike) * two_languages) <= len(pairs) and not _words_keep_to_one_line(pairs):
        return [tier]
    lines = [cue._replace(fault=cue.fault or "it lacks a line for each language") for cue in tier.annotations]
    return [
        Tier(
            f"{tier.name} line {n + 1}".strip(),
            [
                cue._replace(text=cue.text.split("\n")[n]) if cue.text.count("\n") == 1 else other
                for cue, other in zip(tier.annotations, lines, strict=True)
            ],
        )
        for n in (0, 1)
    ]
