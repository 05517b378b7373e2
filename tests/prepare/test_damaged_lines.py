"""In random corpora of each format, with damaged lines, every line becomes a right clip or is named."""

import json
import random
import re

import pytest

from tests.prepare.formats import ass, audacity, eaf, imported, sbv, srt, textgrid, vtt

WRITERS = {
    "srt": srt,
    "vtt": vtt,
    "sbv": sbv,
    "ass": ass,
    "txt": audacity,
    "TextGrid": lambda *lines: textgrid({"tx": lines}),
    "short.TextGrid": lambda *lines: textgrid({"tx": lines}, short=True),
    "eaf": lambda *lines: eaf({"tx": lines}, [("./gone.wav", 0)]),
    "csv": lambda *lines: "start,end,text\n" + "".join(f"{a:.2f},{b:.2f},{text}\n" for a, b, text in lines),
    "json": lambda *lines: json.dumps({"segments": [{"start": a, "end": b, "text": x} for a, b, x in lines]}, indent=1),
}
TIME = re.compile(r'\d+(?::\d\d)+[.,]\d+|\d+\.\d+|(?<=TIME_VALUE=")\d+')


def random_lines(rng):
    """Each text has a first word of its own, by which it is known in a message."""
    lines, at = [], 0.0
    for _ in range(rng.randint(6, 12)):
        start = at + rng.choice([0.0, 0.25, 1.5])
        at = start + rng.choice([1.5, 2.25, 3.0])
        words = ["".join(rng.choices("bdéfgŋoprsu", k=rng.randint(2, 5) if n else 8)) for n in range(rng.randint(3, 5))]
        lines.append((start, at, " ".join(words)))
    return lines


def damage(text, rng):
    """Spoil a line that has a time, so that it holds no other time that could be right. Or lose a closing quote."""
    lines = text.split("\n")
    at = rng.choice([n for n, line in enumerate(lines) if TIME.search(line)])
    time = rng.choice(list(TIME.finditer(line := lines[at])))
    before, after = line[: time.start()], line[time.end() :]
    spoiled = [before + x + after for x in ("", "??", f"{time[0][:1]}l{time[0][2:]}", f"-{time[0]}", "9" * 400)]
    if not re.search("[a-zéŋ]{8} ", line):  # it has no words, so it can be lost whole
        spoiled += ["", line[:3].rstrip("0123456789.")]
    lines[at] = rng.choice(spoiled)
    if "ooTextFile" in text and rng.random() < 0.3:
        at = rng.choice([n for n, line in enumerate(lines) if re.search('[a-zéŋ]{8} .*"', line)])
        lines[at] = lines[at].rstrip('" ')
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", WRITERS)
def test_every_line_is_a_right_clip_or_is_named(kind, seed):
    rng = random.Random(f"{kind} {seed}")
    truth = {f"r{n}": random_lines(rng) for n in range(12)}
    files = {}
    for number, (name, lines) in enumerate(truth.items()):
        text = WRITERS[kind](*lines)
        for _ in range(number % 4):
            text = damage(text, rng)
        files |= {f"{name}.wav": 60, f"{name}.{kind}": text}
    result = imported(files)
    everything = {(name, *line) for name, lines in truth.items() for line in lines}
    assert result.status == 0 and set(result.clips) <= everything
    lost = everything - set(result.clips)
    assert not [line for line in lost if int(line[0][1:]) % 4 == 0] and 0 < len(lost) < 0.6 * len(everything)
    report = result.said.partition("Left out")[2]
    for name, start, _, text in lost:
        about_file = [line for line in report.splitlines() if f"{name}." in line]
        signs = [text[:8], f"{name}.wav from {start:g} s", "cannot be used"]
        assert any(sign in line for sign in signs for line in about_file), (text, about_file)
