"""Where a recogniser's errors are: in which clips, of which kinds, and how well a split measures them."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from speechpt.errors import without_secrets
from speechpt.text.error_rates import KINDS, count_errors, error_rates, substituted_words
from speechpt.util.console import count

CONFUSIONS = 10  # that are shown
RESAMPLES = 2000


class ErrorReport:
    def __init__(
        self,
        references: Sequence[str],
        hypotheses: Sequence[str],
        ignore_case: bool = False,
        whole_letters: bool = False,
    ) -> None:
        self.references, self.hypotheses = references, hypotheses
        self._compared = [
            (x.casefold(), y.casefold()) if ignore_case else (x, y) for x, y in zip(references, hypotheses, strict=True)
        ]
        self.counts = [count_errors(*pair, whole_letters) for pair in self._compared]
        self.total: Counter[str] = Counter()
        for counts in self.counts:
            self.total.update(counts)

    def values(self) -> dict[str, Any]:
        confusions = Counter(pair for texts in self._compared for pair in substituted_words(*texts))
        return {
            **error_rates(self.total),
            **{kind: self.total[kind] for kind in ("words", *KINDS)},
            "wer_interval": self._interval(),
            "confusions": [[*pair, times] for pair, times in confusions.most_common(CONFUSIONS)],
        }

    def table(self, names: Sequence[str], separator: str) -> str:
        """Return a row for each clip, those with the most wrong words first."""
        out = io.StringIO()
        writer = csv.writer(out, delimiter=separator)
        writer.writerow(["path", "errors", "words", *KINDS, "wer", "reference", "hypothesis"])
        worst_first = sorted(range(len(names)), key=lambda n: (-self.counts[n]["wrong_words"], self.counts[n]["words"]))
        for clip in worst_first:
            counts = self.counts[clip]
            wer = f"{100 * counts['wrong_words'] / counts['words']:.1f}" if counts["words"] else ""
            numbers = [counts[name] for name in ("wrong_words", "words", *KINDS)]
            writer.writerow(
                [
                    _as_text(without_secrets(names[clip])),
                    *numbers,
                    wer,
                    _as_text(self.references[clip]),
                    _as_text(self.hypotheses[clip]),
                ]
            )
        return out.getvalue()

    def _interval(self) -> list[float] | None:
        """Return the WER's 95% interval, by resampling the clips. One clip gives none."""
        wrong, words = (np.array([counts[name] for counts in self.counts]) for name in ("wrong_words", "words"))
        if len(words) < 2 or not words.any():
            return None
        rng = np.random.default_rng(0)
        draws = (rng.integers(len(words), size=len(words)) for _ in range(RESAMPLES))
        rates = [100 * wrong[drawn].sum() / max(1, words[drawn].sum()) for drawn in draws]
        return np.percentile(rates, [2.5, 97.5]).tolist()


def summary(values: dict[str, Any]) -> list[str]:
    """Say `ErrorReport.values` in words."""
    kinds = ", ".join(count(values[kind], kind.removesuffix("s")) for kind in KINDS)
    lines = [f"Of {count(values['words'], 'word')}: {kinds}."]
    if interval := values["wer_interval"]:
        lines.append(f"The WER's 95% interval is {interval[0]:.1f} to {interval[1]:.1f}, by resampling the clips.")
    if confusions := values["confusions"]:
        lines.append(
            "The commonest confusions: "
            + ", ".join(f"{said} as {heard} ({times})" for said, heard, times in confusions)
        )
    return lines


def _as_text(field: str) -> str:
    """Keep a spreadsheet from running a field as a formula."""
    return f"'{field}" if field.lstrip().startswith(("=", "+", "-", "@")) or field.startswith(("\t", "\r")) else field
