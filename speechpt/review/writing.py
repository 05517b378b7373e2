"""Put the page together as one file of a limited size: its template, style, scripts, texts and sound."""

import base64
import hashlib
import html
import io
import itertools
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from string import Template
from typing import Any, BinaryIO

import av
import numpy as np

from speechpt.audio.clips import AudioError, Clip
from speechpt.audio.reading import read
from speechpt.config.geometry import SAMPLE_RATE
from speechpt.errors import UserError
from speechpt.util.console import count, say
from speechpt.util.process import usable_cores

SCRIPTS = ("common", "decisions", "differences", "player", "list", "clip", "overview", "start")  # run in this order
BIT_RATE = 32_000  # of MP3, which every browser plays
MOST_TEXT = 2 / 3  # of the page
LOUDEST_GAIN = 30.0  # a quiet recording is amplified by up to this much
_PADDING = 0.3  # seconds that an MP3 file's header and first and last frames are worth, at most
_FOR_THE_LAST_NOTE = 500  # bytes
_TIMES = ("gaps", "otherGaps")  # which only a clip with sound needs

Record = dict[str, Any]


def write_page(file: BinaryIO, content: dict[str, Any], audio: Sequence[Clip], limit: int) -> str:
    """Write at most `limit` bytes, with as many of the most wanted clips as fit. Return a sentence on what it has.

    `audio` has every row's clip.
    """
    wanted = _by_priority(content["clips"])
    room = limit - len(_page(content | {"clips": []}, "")) - _FOR_THE_LAST_NOTE
    listed = {clip["row"]: {key: clip[key] for key in clip if key not in _TIMES} for clip in wanted}
    sizes = np.cumsum([len(_json(record).encode()) + 1 for record in listed.values()])
    if not (kept := int(np.searchsorted(sizes, MOST_TEXT * room, side="right"))):
        raise UserError(f"the page's overview and first clip take over {limit / 1e6:g} MB. Raise --max-megabytes.")
    listed = dict(itertools.islice(listed.items(), kept))
    room -= int(sizes[kept - 1])

    chosen, most = [], room
    for clip in wanted[:kept]:
        size = (clip["seconds"] + _PADDING) * BIT_RATE / 6 + len(_json([clip.get(key) for key in _TIMES])) + 100
        if size <= room:
            chosen.append(clip)
            room -= size
        elif size < most / 4:  # one long recording does not end the list
            break
    sounds = []
    with ThreadPoolExecutor(usable_cores()) as threads:
        encoded = list(threads.map(_as_mp3, (audio[clip["row"]] for clip in chosen)))
    for clip, sound in zip(chosen, encoded, strict=True):
        if isinstance(sound, str):
            say(f"Warning: the page lacks the sound of {audio[clip['row']].name}: {sound}.")
            continue
        listed[clip["row"]] = clip
        sounds.append(f'<script type="text/plain" id="sound-{clip["row"]}">{base64.b64encode(sound).decode()}</script>')

    held = _what_it_holds(len(wanted), kept, len(sounds))
    clips = [listed[clip["row"]] for clip in content["clips"] if clip["row"] in listed]
    file.write(page := _page(content | {"clips": clips, "notes": [*content["notes"], held]}, "\n".join(sounds)))
    return f"It takes {len(page) / 1e6:.1f} MB. {held}{' --max-megabytes allows more.' * (len(sounds) < len(wanted))}"


def _by_priority(clips: list[Record]) -> list[Record]:
    """Return the clips in their own order, or with two models in turn from that and from where those differ most."""
    if "apart" not in clips[0]:
        return clips
    both = zip(clips, sorted(clips, key=lambda clip: -clip["apart"]), strict=True)
    return list({clip["row"]: clip for pair in both for clip in pair}.values())


def _what_it_holds(clips: int, listed: int, with_sound: int) -> str:
    if with_sound == clips:
        return f"The page has every clip with its sound: {clips:,} in all."
    texts = f"all {clips:,} clips" if listed == clips else f"{listed:,} of {count(clips, 'clip')}"
    return f"The page has the texts of {texts}, and the sound of the {with_sound:,} that most need hearing."


def _page(content: dict[str, Any], sounds: str) -> bytes:
    def source(name: str) -> str:
        return (files("speechpt.review") / "page" / name).read_text("utf-8")

    style, script = source("page.css"), "\n".join(source(f"{name}.js") for name in SCRIPTS)
    # The browser itself then refuses any request, and any script but this one.
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; media-src data:; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    parts = {"title": html.escape(content["title"]), "data": _json(content), "sounds": sounds}
    page = Template(source("page.html")).substitute(parts, policy=policy, style=style, script=script)
    return page.encode(errors="replace")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _json(value: object) -> str:
    """Without `<`, no text can end the element that holds it."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="replace").decode()


def _as_mp3(clip: Clip) -> bytes | str:
    """Return the clip at a good loudness, or why it cannot be read."""
    try:
        wave = read(clip)
    except AudioError as error:
        return str(error)
    wave = wave * np.float32(0.9 / max(float(np.abs(wave).max()), 0.9 / LOUDEST_GAIN))
    with av.open(encoded := io.BytesIO(), "w", "mp3", options={"id3v2_version": "0"}) as container:
        stream = container.add_stream("libmp3lame", SAMPLE_RATE, {"compression_level": "7"}, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = BIT_RATE
        frame = av.AudioFrame.from_ndarray(wave[None], "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return encoded.getvalue()
