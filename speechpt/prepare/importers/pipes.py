"""Work out which file, channel and stretch a line of `wav.scp` stands for. Nothing is ever run.

Only the options named here are accepted, so that none that changes more than the loudness is silently ignored.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from speechpt.errors import UserError
from speechpt.prepare.importers.listing import Entry, Stated
from speechpt.prepare.importers.times import seconds

_PIECE = r""""([^"$`]*)"|'([^']*)'|\\([ '"()&;$])|([^\s|"';&<>`$()*?])"""
_TOKEN = re.compile(rf"(?:2>|<) ?/dev/null|(?P<word>(?:{_PIECE})+)|(?P<other>\S)")
_STREAM = ("-", "pipe:", "pipe:0", "pipe:1", "/dev/stdin", "/dev/stdout")
_SOX_FLAG = r"-[qRDGs2]|-V\d?|--(no-dither|no-show-progress|guard|ignore-length|norm(=\S+)?)"
_SOX_OPTION = r"(?:-([trcbev])|--(type|rate|channels|bits|encoding|endian|vol(?:ume)?)=?)(.*)"
_SOX_HARMLESS = (  # effects that change only the rate or the loudness
    r"|dither( -[sSa])?|rate( -[a-zA-Z])*( [\d.]+k?)?|(down|up)sample( \d+)?|speed 1(\.0*)?"
    r"|vol -?[\d.]*[1-9][\d.]*(dB)?|(gain|norm)( -n)?( -?[\d.]+)?"
)
_FFMPEG_FLAG = r"-([yn]|[vsd]n|nostdin|nostats|hide_banner|bitexact)"
_FFMPEG_FORMAT = r"-(f|ar|ac|ab|b:a|acodec|(c|codec)(:a)?|sample_fmt|v|loglevel|threads|map_metadata)"


class NotReproduced(Exception):
    """A `wav.scp` entry cannot be resolved. The message says why its utterances are left out."""


class Audio(NamedTuple):
    path: str
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    mono: bool = False  # an earlier step has left one channel
    stated: Stated = Stated()

    def entry(self, text: str | None, speaker: str | None) -> Entry:
        return Entry(self.path, self.start, self.end, self.channel, text, speaker, stated=self.stated)

    def stating(self, **facts: Any) -> "Audio":
        return self._replace(stated=self.stated._replace(**facts))

    def cut(self, start: float, end: float | None) -> "Audio":
        """Keep a stretch of time, counted from this audio's own start."""
        origin = self.start or 0.0
        ends = [time for time in (self.end, None if end is None else round(origin + end, 9)) if time is not None]
        return self._replace(start=round(origin + start, 9), end=min(ends, default=None))

    def pick(self, channel: int) -> "Audio":
        if channel < 0 or (self.mono and channel > 0):
            raise NotReproduced("it asks for a channel that its pipe does not give")
        return self if self.mono else self._replace(channel=channel, mono=True)


@lru_cache(maxsize=1024)  # a recording has many segments
def resolve(command: str) -> Audio:
    if "|" not in command:
        if re.search(r":\d+(\[[\d:,]*\])?$|^ark[:,]", command):
            raise NotReproduced("it is inside a Kaldi archive")
        return Audio(command[1:-1] if re.fullmatch(r"\".+\"|'.+'", command) else command)
    audio = None
    for program, *words in _stages(command):
        name = re.split(r"[/\\]", program)[-1].removesuffix(".exe")
        if name not in _PROGRAMS:
            raise NotReproduced(f"its pipe runs {name[:40]!r}, which speechpt does not reproduce")
        try:
            audio = _PROGRAMS[name](iter(words), audio)
        except UserError:
            raise NotReproduced("its pipe has a time that is not in seconds") from None
    assert audio is not None
    return audio


def _stages(command: str) -> list[list[str]]:
    stages: list[list[str]] = [[]]
    for token in _TOKEN.finditer(command):
        if token["word"]:
            stages[-1].append("".join(map("".join, re.findall(_PIECE, token["word"]))))
        elif token["other"] == "|" and stages[-1]:
            stages.append([])
        elif token["other"] == "$":
            raise NotReproduced("its pipe has shell syntax. If that is a variable for a folder, give --audio-root")
        elif token["other"]:
            raise NotReproduced("its pipe has shell syntax")
    if stages.pop() or not stages:
        raise NotReproduced("its pipe does not end with `|`")
    return stages


def _unknown(word: str) -> NotReproduced:
    return NotReproduced(f"its pipe has {word[:40]!r}, which speechpt does not reproduce")


def _input(files: list[str], piped: Audio | None) -> Audio:
    if piped and all(name in _STREAM for name in files):
        return piped
    if piped or len(files) != 1 or not files[0] or files[0] in _STREAM or files[0].startswith(("|", "concat:")):
        raise NotReproduced("its pipe does not read exactly one file")
    return Audio(files[0])


def _is_option(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _flac_or_cat(words: Iterator[str], piped: Audio | None) -> Audio:
    files = []
    for word in words:
        if not _is_option(word):
            files.append(word)
        elif not re.fullmatch(r"-[cdsfF]+|--(decode|stdout|force|(totally-)?silent)", word):
            raise _unknown(word.partition("=")[0])
    return _input(files, piped)


def _sph2pipe(words: Iterator[str], piped: Audio | None) -> Audio:
    files = []
    options = {}
    for word in words:
        if not _is_option(word):
            files.append(word)
        elif word[1] in "fct":
            options[word[1]] = word[2:] or next(words, "")
        elif word not in ("-p", "-u", "-a"):
            raise _unknown(word[:2])
    audio = _input(files, piped)
    if "t" in options:
        start, colon, end = options["t"].partition(":")
        if not colon or ":" in end:
            raise _unknown("-t")
        audio = audio.cut(seconds(start or "0", ""), seconds(end, "") if end else None)
    if options.get("c", "1") not in ("1", "2"):
        raise _unknown("-c")
    return audio.pick(int(options["c"]) - 1).stating(may_be_mono=True) if "c" in options else audio


def _sox(words: Iterator[str], piped: Audio | None) -> Audio:
    files: list[str] = []
    mixed = False
    claims = {}  # options of the input, which overrule its header
    while len(files) < 2 and (word := next(words, "")):
        if not _is_option(word):
            files.append(word)
        elif match := re.fullmatch(_SOX_OPTION, word):
            option = (match[1] or match[2])[0]  # a long option by its first letter
            value = match[3] or next(words, "")
            if not files and option in "rc" and re.fullmatch(r"\d+(\.\d+)?k?", value):
                claims[option] = float(value.replace("k", "e3"))
            elif not files and (option in "rc" or value == "raw"):
                raise _unknown(f"-{option} on its input")
            mixed |= bool(files) and (option, value) == ("c", "1")
        elif not re.fullmatch(_SOX_FLAG, word):
            raise _unknown(word)
    if len(files) < 2 or files[1] not in _STREAM:
        raise NotReproduced("its pipe does not read exactly one file")
    audio = _input(files[:1], piped)
    if piped and ("r" in claims or (piped.mono and claims.get("c", 1) != 1)):
        raise _unknown("-r or -c on its input")
    if "r" in claims:
        audio = audio.stating(rate=claims["r"])
    if "c" in claims and not audio.mono:
        audio = audio.stating(channels=int(claims["c"]))
    for effect in re.split(r" (?=[a-z])", " ".join(words)):
        if match := re.fullmatch(r"remix (\d{1,3})", effect):
            audio = audio.pick(int(match[1]) - 1)
        elif effect in ("remix -", "channels 1"):
            audio = audio._replace(mono=True)
        elif match := re.fullmatch(r"trim =?(\S+)(?: (=?)(\S+))?", effect):
            start = seconds(match[1], "")
            origin = 0 if match[2] else start  # `=` marks a position, not a length
            audio = audio.cut(start, origin + seconds(match[3], "") if match[3] else None)
        elif not re.fullmatch(_SOX_HARMLESS, effect):
            raise _unknown(effect.partition(" ")[0])
    return audio._replace(mono=audio.mono or mixed)


def _ffmpeg(words: Iterator[str], piped: Audio | None) -> Audio:
    audio = None
    mixed = False
    times: dict[str, float] = {}
    for word in words:
        if audio and word in _STREAM:
            if "-i" in words:
                raise _unknown("-i")
            break  # ffmpeg ignores the options that follow its last output
        if word in _STREAM or re.fullmatch(_FFMPEG_FLAG, word):
            continue
        value = next(words, "")
        if word == "-i" and audio is None:
            audio = _ffmpeg_cut(_input([value], piped), times)
            times = {}  # later ones apply to the output
        elif word in ("-ss", "-t", "-to"):
            times[word] = seconds(value, "")
        elif audio is None and (word == "-ar" or (word == "-f" and re.fullmatch(r"concat|lavfi|[suf]\d+\w?e?", value))):
            raise _unknown(f"{word} on its input")
        elif audio and not audio.mono and (channel := _ffmpeg_channel(word, value)) is not None:
            audio = audio.pick(channel)
        elif re.fullmatch(_FFMPEG_FORMAT, word):
            mixed |= (word, value) == ("-ac", "1")
        elif not re.fullmatch(r"-map 0:a(:0)?|-(af|filter:a) aresample=\d+", f"{word} {value}"):
            raise _unknown(word if _is_option(word) else "an output file")
    if audio is None:
        raise NotReproduced("its pipe does not read exactly one file")
    return _ffmpeg_cut(audio, times)._replace(mono=audio.mono or mixed)


def _ffmpeg_cut(audio: Audio, times: dict[str, float]) -> Audio:
    if not times:
        return audio
    start = times.get("-ss", 0.0)
    return audio.cut(start, start + times["-t"] if "-t" in times else times.get("-to"))


def _ffmpeg_channel(option: str, value: str) -> int | None:
    pattern = r"-map_channel 0\.0\.(\d{1,3})|-(?:af|filter:a|filter_complex) pan=(?:mono|1c?)\|(?:c0|FC)=c(\d{1,3})"
    match = re.fullmatch(pattern, f"{option} {value.replace(' ', '').replace('=FL', '=c0').replace('=FR', '=c1')}")
    return int(match[1] or match[2]) if match else None


_PROGRAMS = {"cat": _flac_or_cat, "flac": _flac_or_cat, "sph2pipe": _sph2pipe, "sox": _sox, "ffmpeg": _ffmpeg}
