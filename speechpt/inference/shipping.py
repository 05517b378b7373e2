"""Decide what goes with a shared recogniser: a language model that helps, and exports that are as good as it is."""

from pathlib import Path

from speechpt.backend.base import Backend
from speechpt.data.split_names import is_held_out
from speechpt.errors import UserError
from speechpt.inference.ctc_scoring import Scores, ScoringOptions
from speechpt.inference.exporting import export
from speechpt.inference.scoring import score, scoring_task
from speechpt.inference.tuning import FOLDS
from speechpt.interop import exported
from speechpt.interop.card import About, Score
from speechpt.interop.exported import FULL, QUANTIZED, Exported
from speechpt.interop.pretrained import Pretrained
from speechpt.prepare.amending import labelled_splits
from speechpt.text.comparison import compare
from speechpt.text.decoder import Decoder, Decoding
from speechpt.text.error_rates import error_rates
from speechpt.text.error_report import ErrorReport
from speechpt.text.lm_folder import folder_files
from speechpt.text.paired_test import LEVEL
from speechpt.text.units import Weights
from speechpt.util.console import say
from speechpt.util.outputs import Content, content_of
from speechpt.util.paths import locate

TEST = "test"
# The 8-bit graph is left out if it clearly loses more points of WER, or its logits have a larger relative error.
MOST_LOST = 1.0
MOST_ERROR = 0.35
_GREEDY, _SEARCH = "greedy", "with the language model"


class Shipment:
    """Collects the files that go with a model, and in `about` their scores on `split` of the manifests in `data`."""

    def __init__(self, model: Pretrained, about: About, backend: Backend, data: str | None, split: str) -> None:
        self.files: dict[str, Content] = {}
        self._model, self._about, self._backend, self._data, self._split = model, about, backend, data, split
        self._decoding = Decoding()  # with which the folder will be used
        self._greedy: ErrorReport | None = None  # the model's own, on that split
        self._runs = scoring_task(model, data).start.runs if data else []
        if data and not is_held_out(split):
            raise UserError(f"--split {split} is not held out, so its scores would flatter the model. Give valid.")

    def add_language_model(self, decoding: Decoding, tune: bool) -> None:
        """Score the model. With `tune`, choose the language model's weights, and keep it only if it helps."""
        vocabulary = self._model.require_vocabulary()
        search = Decoder(vocabulary, decoding).search  # which refuses a bad file before any audio is read
        weights, is_kept = decoding.weights, bool(search)
        if self._data:
            values, _, _, self._greedy = self._scored(self._model, self._split, decoding, tune)
            greedy = wer, cer = [values[f"greedy_{x}" if search else x] for x in ("wer", "cer")]
            if tune:
                if values["nsentences"] - values["seen_by_lm"] < FOLDS:
                    raise UserError(f"tuning needs {FOLDS} clips in {self._split}. Give --data with more of them.")
                weights = Weights(values["lm_weight"], values["word_score"])
                is_kept = [values["wer"], values["cer"]] < greedy and weights.lm_weight > 0
            self._note(self._split, _GREEDY, wer, cer, values["words"], is_default=not is_kept)
            if is_kept:
                self._note(self._split, _SEARCH, values["wer"], values["cer"], values["words"], is_default=True)
            elif search:
                say(
                    f"Leaving out the language model. With it, the WER is {values['wer']:.2f} on clips that its "
                    f"weights were not tuned on, and without it {wer:.2f}. Give it more text."
                )
        if search and search.model and is_kept:
            self.files |= folder_files(search.model, weights, vocabulary)
            self._decoding = Decoding(decoding.lm, lm_weight=weights.lm_weight, word_score=weights.word_score)
            facts = f"a weight of {weights.lm_weight:g} and a word score of {weights.word_score:g}"
            self._about.facts["Language model"] = f"{len(search.model.words):,} words, with {facts}"
            say(f"Keeping the language model, with {facts}.")
            if tune:
                self._about.notes.append(
                    "The language model's score on the split that tuned it is cross-validated: each fifth was decoded "
                    "with the weights that are best on the rest."
                )

    def add_exports(self, scratch: Path) -> None:
        """Write the graphs in `scratch`, which must last until `files` have been read."""
        say("Exporting to ONNX.")
        error = export(self._model, scratch)
        problem = "" if error <= MOST_ERROR else f"its logits are off by {error:.0%}"
        if self._greedy:
            wer = error_rates(self._greedy.total)["wer"]
            for name in (FULL, QUANTIZED):
                path = f"{exported.FOLDER}/{name}"
                own = self._scored(Exported(scratch / name, path), self._split, Decoding())
                assert own.report
                is_clear = compare(own.report, self._greedy, [])["wer_p_value"] <= LEVEL
                is_worse = is_clear and own.values["wer"] > wer + MOST_LOST
                if name == QUANTIZED and is_worse:
                    problem = f"its WER is {own.values['wer']:.2f}, against {wer:.2f}"
                if name == FULL or not problem:
                    self._note(self._split, f"`{path}`, {_GREEDY}", *(own.values[x] for x in ("wer", "cer", "words")))
        elif not problem:
            say(f"In 8 bits, the logits of generated sounds are off by {error:.1%}. --data DIR also compares the WER.")
        if problem:
            say(f"Warning: leaving out the 8-bit export, since {problem}.")
        kept = (file for file in sorted(scratch.glob("[!.]*")) if not (problem and file.name.startswith(QUANTIZED)))
        self.files |= {f"{exported.FOLDER}/{file.name}": content_of(file) for file in kept}
        if not (self._model.config.task.normalize or self._model.config.model.is_conformer):
            self._about.facts["sherpa-onnx"] = "normalises each clip, which this model does not expect: check its text"

    def add_test_score(self) -> None:
        """Score a test split too, which has chosen neither the checkpoint nor any weight."""
        if self._data and self._split != TEST and TEST in labelled_splits(locate(self._data)):
            values = self._scored(self._model, TEST, self._decoding).values
            method = _SEARCH if self._decoding.lm else _GREEDY
            self._note(TEST, method, values["wer"], values["cer"], values["words"], is_default=True)

    def _scored(self, model: Pretrained | Exported, split: str, decoding: Decoding, tune: bool = False) -> Scores:
        assert self._data
        task = scoring_task(model, self._data)
        return score(model, task, split, self._backend, ScoringOptions(decoding, tune), self._runs)

    def _note(self, split: str, method: str, wer: float, cer: float, words: int, is_default: bool = False) -> None:
        say(f"{split}, {method.replace('`', '')}: WER {wer:.2f}, CER {cer:.2f}")
        self._about.scores.append(Score(split, method, wer, cer, words, is_default))
