"""Aligned lines as users get them: as JSON, as timed text, and in a summary."""

from collections import Counter
from collections.abc import Sequence

from speechpt.inference.aligning.lines import Aligned
from speechpt.text.decoding import timed
from speechpt.text.timed import Line, TimedText
from speechpt.util.console import count, some


def as_json(path: str, line: Aligned, frame_seconds: float) -> dict[str, object]:
    start, end = (round(frame * frame_seconds, 6) for frame in line.span) if line.span else (None, None)
    result: dict[str, object] = {"path": path, "line": line.number, "text": line.text, "start": start, "end": end}
    more = {"doubt": line.doubt, "heard": line.heard}
    result |= {"score": round(line.score, 4), "words": timed(line.words, frame_seconds)}
    return result | {name: text for name, text in more.items() if text}


def as_timed_text(lines: Sequence[Aligned], frame_seconds: float, duration: float) -> TimedText:
    """A line that is in doubt becomes a draft, and speech with no text an empty line."""
    spoken = [Line(x.text, *x.span, x.score, x.words, is_draft=bool(x.doubt)) for x in lines if x.span]
    return TimedText(spoken, frame_seconds, duration)


def summary(path: str, lines: Sequence[Aligned], frame_seconds: float) -> str:
    def numbers(chosen: list[Aligned]) -> str:
        """A part of a line is named by its first words."""
        return some([str(x.number) + f" ({_beginning(x.text)})" * (parts[x.number] > 1) for x in chosen], 8)

    def clock(frame: int) -> str:
        minutes, seconds = divmod(int(frame * frame_seconds), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"

    own = [line for line in lines if line.number]
    parts = Counter(line.number for line in own)
    total = count(len(parts), "line")
    total = total if len(parts) == len(own) else f"{len(own):,} parts of {total}"
    said = [f"{path}: placed {sum(bool(line.span) for line in own):,} of {total}."]
    if unspoken := [line for line in own if not line.span]:
        said.append(f"  Not spoken: line {numbers(unspoken)}.")
    if doubted := [line for line in own if line.doubt]:
        said.append(f"  In doubt: line {numbers(doubted)}. In the first, {doubted[0].doubt.partition('; ')[0]}.")
    if spans := [line.span for line in lines if line.span and not line.number]:
        seconds = sum(end - start for start, end in spans) * frame_seconds
        said.append(f"  Speech with no text: {seconds:,.0f} s, at {some([clock(start) for start, _ in spans])}.")
    return "\n".join(said)


def _beginning(text: str) -> str:
    start = " ".join(text.split()[:3])[:30]
    return start if start == text else f"{start}..."
