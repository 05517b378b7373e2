"""Where a recogniser's errors are: in which clips, of which kinds, and how well a split measures them."""

import csv
import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from speechpt.errors import without_secrets
from speechpt.text.error_rates import KINDS, count_errors, error_rates, substituted_letters, substituted_words
from speechpt.text.letters import visible
from speechpt.text.orthography import Orthography
from speechpt.util.console import count

CONFUSIONS = 10  # that are shown
SPEAKERS = 12  # that are shown
RESAMPLES = 2000
RATES = {"wer": ("wrong_words", "words"), "cer": ("wrong_characters", "characters")}  # each one's two counts


class ClipFacts(NamedTuple):
    """What the table says of a clip besides its errors."""

    name: str
    speaker: str = ""
    start: float = 0.0  # seconds into its recording
    end: float = 0.0
    loss_per_letter: float = math.nan


class ErrorReport:
    def __init__(
        self,
        references: Sequence[str],
        hypotheses: Sequence[str],
        ignore_case: bool = False,
        whole_letters: bool = False,
    ) -> None:
        self.references, self.hypotheses = references, hypotheses
        self._whole_letters = whole_letters
        self._compared = [
            (x.casefold(), y.casefold()) if ignore_case else (x, y) for x, y in zip(references, hypotheses, strict=True)
        ]
        self.counts = [count_errors(*pair, whole_letters) for pair in self._compared]
        self.total = _summed(self.counts)

    def values(self) -> dict[str, Any]:
        words = Counter(pair for texts in self._compared for pair in substituted_words(*texts))
        letters = Counter(pair for x in self._compared for pair in substituted_letters(*x, self._whole_letters))
        return {
            **error_rates(self.total),
            **{kind: self.total[kind] for kind in ("words", *KINDS)},
            **{f"{rate}_interval": self._interval(rate) for rate in RATES},
            "confusions": [[*pair, times] for pair, times in words.most_common(CONFUSIONS)],
            "letter_confusions": [[*pair, times] for pair, times in letters.most_common(CONFUSIONS)],
        }

    def by_speaker(self, speakers: Sequence[str]) -> dict[str, dict[str, Any]]:
        """Return each named speaker's `wer`, `cer` and `words`. One who has no words has no rates."""
        groups = defaultdict(list)
        for speaker, counts in zip(speakers, self.counts, strict=True):
            groups[speaker].append(counts)
        totals = {speaker: _summed(groups[speaker]) for speaker in sorted(groups) if speaker}
        return {
            speaker: {**(error_rates(total) if total["words"] else dict.fromkeys(RATES)), "words": total["words"]}
            for speaker, total in totals.items()
        }

    def without_tones(self, *orthographies: Orthography | None) -> dict[str, float]:
        """Return the error rates without the tone marks of the first orthography that has any, or nothing."""
        if not (rules := next((x for x in orthographies if x and x.tones), None)):
            return {}
        texts = (map(rules.without_tones, pair) for pair in self._compared)
        total = _summed(count_errors(said, heard, self._whole_letters) for said, heard in texts)
        return {f"toneless_{name}": rate for name, rate in error_rates(total).items()}

    def errors(self, rate: str) -> np.ndarray:
        """Return [clips, 2]: the errors that `wer` or `cer` counts, and the references' lengths."""
        return np.array([[counts[name] for name in RATES[rate]] for counts in self.counts]).reshape(-1, 2)

    def table(self, clips: Sequence[ClipFacts], separator: str) -> str:
        """Return a row for each clip, those with the most wrong words first."""
        out = io.StringIO()
        writer = csv.writer(out, delimiter=separator)
        about_words = ["errors", "words", *KINDS, "wer", "reference", "hypothesis"]
        writer.writerow(["path", *about_words, "cer", "loss_per_letter", "speaker", "start", "end"])
        worst_first = sorted(range(len(clips)), key=lambda n: (-self.counts[n]["wrong_words"], self.counts[n]["words"]))
        for row in worst_first:
            clip, counts, rates = clips[row], self.counts[row], error_rates(self.counts[row])
            writer.writerow(
                [
                    _as_text(without_secrets(clip.name)),
                    *(counts[name] for name in ("wrong_words", "words", *KINDS)),
                    _as_number(rates["wer"], 1),
                    _as_text(self.references[row]),
                    _as_text(self.hypotheses[row]),
                    _as_number(rates["cer"], 1),
                    _as_number(clip.loss_per_letter, 3),
                    _as_text(clip.speaker),
                    _as_number(clip.start, 3),
                    _as_number(clip.end, 3),
                ]
            )
        return out.getvalue()

    def _interval(self, rate: str) -> list[float] | None:
        """Return a rate's 95% interval, by resampling the clips. One clip gives none."""
        wrong, lengths = self.errors(rate).T
        if len(lengths) < 2 or not lengths.any():
            return None
        rng = np.random.default_rng(0)
        draws = (rng.integers(len(lengths), size=len(lengths)) for _ in range(RESAMPLES))
        rates = [100 * wrong[drawn].sum() / max(1, lengths[drawn].sum()) for drawn in draws]
        return np.percentile(rates, [2.5, 97.5]).tolist()


def _summed(counts: Iterable[Counter[str]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for own in counts:
        total.update(own)
    return total


def summary(values: dict[str, Any]) -> list[str]:
    """Say `ErrorReport.values` in words, with any scores by speaker or without tones."""
    kinds = ", ".join(count(values[kind], kind.removesuffix("s")) for kind in KINDS)
    lines = [f"Of {count(values['words'], 'word')}: {kinds}."]
    if (wer := values["wer_interval"]) and (cer := values["cer_interval"]):
        lines.append(
            f"The WER's 95% interval is {wer[0]:.1f} to {wer[1]:.1f}, and the CER's {cer[0]:.1f} to {cer[1]:.1f}, by "
            "resampling the clips."
        )
    if "toneless_wer" in values:
        lines.append(
            f"Without tone marks, the WER is {values['toneless_wer']:.2f} and the CER {values['toneless_cer']:.2f}."
        )
    for key, title in (("confusions", "confusions"), ("letter_confusions", "confusions of letters")):
        if pairs := [f"{visible(said)} as {visible(heard)} ({times})" for said, heard, times in values[key]]:
            lines.append(f"The commonest {title}: {', '.join(pairs)}")
    return lines + _speaker_lines(values.get("speakers", {}))


def _speaker_lines(speakers: dict[str, dict[str, Any]]) -> list[str]:
    scored = sorted((name for name in speakers if speakers[name]["words"]), key=lambda name: -speakers[name]["cer"])
    lines = [
        f"  WER {x['wer']:6.2f}  CER {x['cer']:6.2f}  {count(x['words'], 'word'):>13}  {name}"
        for name, x in ((name, speakers[name]) for name in scored)
    ]
    if (hidden := len(lines) - SPEAKERS) > 1:
        lines[SPEAKERS // 2 : -SPEAKERS // 2] = [f"  and {hidden:,} between them, which --json lists"]
    return ["By speaker, the highest CER first:", *lines] if lines else []


def _as_number(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}" if math.isfinite(value) else ""


def _as_text(field: str) -> str:
    """Keep a spreadsheet from running a field as a formula."""
    return f"'{field}" if field.lstrip().startswith(("=", "+", "-", "@")) or field.startswith(("\t", "\r")) else field
