"""What recogniser does a budget buy? Fine-tune an English model on 20 minutes of another language, three ways.

    python benchmarks/new_language.py REFERENCE_DATA [--minutes 30] [--threads N] [--work DIR]
                                      [--languages german dutch] [--sides auto finetune_1h trainer]

    auto         `speechpt finetune`, with no setting but optimization.budget_hours
    finetune_1h  the same with fairseq's recipe for one hour
    trainer      transformers' Trainer with the settings of its CTC example, and its schedule stretched over the minutes

Our minutes include start-up, validation and saving. The Trainer gets all of them for its updates. Results stay in the
work folder, so the sides can run in separate calls. The exit status is 1 if a target is missed or a result is absent.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from support import PUBLISHED, RATE, exit_status, read_clips, sample_corpus, speechpt

from speechpt.util.process import ask_for_huge_pages, usable_cores

LABELLED_SECONDS = 20 * 60
LANGUAGES = ("german", "dutch")
SIDES = ("auto", "finetune_1h", "trainer")
MOST_OF_THEIR_CER = {"trainer": 0.7, "finetune_1h": 0.5}
CLOCK_TOLERANCE = 0.2
# From examples/pytorch/speech-recognition in transformers: the README's single-GPU command, and the script's defaults.
EXAMPLE_WARMUP = 0.3  # its 500 updates, of about 1,600 in 15 passes over 4 hours
EXAMPLE_MODEL = {"mask_time_prob": 0.05, "ctc_loss_reduction": "mean"} | dict.fromkeys(
    ("layerdrop", "attention_dropout", "activation_dropout", "feat_proj_dropout", "hidden_dropout", "final_dropout"),
    0.0,
)


def read_split(manifests: Path, split: str) -> tuple[str, list[tuple[str, str]]]:
    """Return a split's root folder, and each row with its transcript."""
    root, *rows = (manifests / f"{split}.tsv").read_text().splitlines()
    return root, list(zip(rows, (manifests / f"{split}.wrd").read_text().splitlines(), strict=True))


def ours(recipe: str, manifests: Path, run: Path, minutes: float) -> dict[str, float]:
    if run.exists():
        sys.exit(f"{run} holds an unfinished run, whose time is unknown. Remove it.")
    settings = [f"task.data={manifests}", f"model.w2v_path={PUBLISHED}", f"checkpoint.save_dir={run}"]
    began = time.monotonic()
    speechpt("finetune", "--device=cpu", f"--config={recipe}", *settings, f"optimization.budget_hours={minutes / 60}")
    taken = (time.monotonic() - began) / 60
    best = json.loads((run / "best.json").read_text())
    last = json.loads((run / "log.jsonl").read_text().splitlines()[-1])
    return {"cer": best["cer"], "wer": best["wer"], "updates": last["num_updates"], "minutes": taken}


def trainer(manifests: Path, run: Path, minutes: float) -> dict[str, float]:
    import jiwer
    import torch
    from transformers import (
        AutoFeatureExtractor,
        Trainer,
        TrainerCallback,
        TrainerControl,
        TrainingArguments,
        Wav2Vec2ForCTC,
        set_seed,
    )

    extractor = AutoFeatureExtractor.from_pretrained(PUBLISHED)

    def clips(split: str) -> list[tuple[np.ndarray, str]]:
        root, rows = read_split(manifests, split)
        waves = read_clips([Path(root, row.split("\t")[0]) for row, _ in rows])
        return list(zip(extractor(waves, sampling_rate=RATE).input_values, (text for _, text in rows), strict=True))

    train, valid = clips("train"), clips("valid")
    letters = sorted({letter for _, text in train for letter in text})
    examples = [{"input_values": wave, "labels": list(map(letters.index, text))} for wave, text in train]

    def collate(batch: list[dict]) -> dict:
        inputs = extractor.pad([{"input_values": x["input_values"]} for x in batch], return_tensors="pt")
        labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(x["labels"]) for x in batch], True, -100)
        return {**inputs, "labels": labels}

    set_seed(0)
    model = Wav2Vec2ForCTC.from_pretrained(
        PUBLISHED, vocab_size=len(letters) + 1, pad_token_id=len(letters), ignore_mismatched_sizes=True, **EXAMPLE_MODEL
    )
    torch.nn.init.normal_(model.lm_head.weight, std=model.config.initializer_range)  # even if the sizes match
    torch.nn.init.zeros_(model.lm_head.bias)
    torch.nn.init.uniform_(model.wav2vec2.masked_spec_embed)  # the published file has none
    model.freeze_feature_encoder()
    # The example's gradient checkpointing is left out: it changes no result, and would cost the Trainer time.
    arguments = TrainingArguments(
        str(run),
        max_steps=10**6,
        per_device_train_batch_size=16,
        gradient_accumulation_steps=2,
        learning_rate=3e-4,
        train_sampling_strategy="group_by_length",
        use_cpu=True,
        save_strategy="no",
        logging_steps=1,
        disable_tqdm=True,
        report_to=[],
    )
    began = time.monotonic()

    def used() -> float:
        return (time.monotonic() - began) / 60 / minutes

    class ByTheClock(Trainer):
        """The example's linear warm-up and decay, over the minutes and not over a number of updates."""

        def create_scheduler(self, num_training_steps: int, optimizer: object = None) -> object:
            self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
                self.optimizer, lambda _: max(0, min(used() / EXAMPLE_WARMUP, (1 - used()) / (1 - EXAMPLE_WARMUP)))
            )
            return self.lr_scheduler

    class StopInTime(TrainerCallback):
        def on_step_end(self, args: object, state: object, control: TrainerControl, **_: object) -> None:
            control.should_training_stop = used() >= 1

    fitting = ByTheClock(model, arguments, collate, examples, processing_class=extractor, callbacks=[StopInTime()])
    updates, taken = fitting.train().global_step, used() * minutes
    model.eval()
    hypotheses = []
    with torch.inference_mode():
        for wave, _ in valid:
            path = model(torch.from_numpy(wave)[None]).logits[0].argmax(-1).unique_consecutive().tolist()
            hypotheses.append(" ".join("".join(letters[x] for x in path if x < len(letters)).split()))
    references = [text for _, text in valid]
    rates = {"cer": 100 * jiwer.cer(references, hypotheses), "wer": 100 * jiwer.wer(references, hypotheses)}
    return rates | {"updates": updates, "minutes": taken}


def targets(work: Path, minutes: float) -> dict[str, bool]:
    """Print every result in the work folder, and return whether each target is met."""
    met = {}
    for language in LANGUAGES:
        files = {side: work / f"{language}_{side}.json" for side in SIDES}
        results = {side: json.loads(file.read_text()) for side, file in files.items() if file.exists()}
        for side, x in results.items():
            print(
                f"{language}, {side}: CER {x['cer']:.1f}, WER {x['wer']:.1f}, after {x['updates']} updates and "
                f"{x['minutes']:.1f} minutes"
            )
        for side, share in MOST_OF_THEIR_CER.items():
            name = f"{language}, at most {share} of the CER of {side}"
            met[name] = {"auto", side} <= results.keys() and results["auto"]["cer"] <= share * results[side]["cer"]
        for side in ("auto", "finetune_1h"):
            name = f"{language}, {side} ends within {CLOCK_TOLERANCE:.0%} of its budget"
            met[name] = side in results and abs(results[side]["minutes"] / minutes - 1) <= CLOCK_TOLERANCE
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--work", type=Path, default=Path("runs/new_language"))
    parser.add_argument("--languages", nargs="*", choices=LANGUAGES, default=LANGUAGES)
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=SIDES)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(args.threads)
    os.environ["USE_TORCH_XLA"] = "0"  # or the Trainer would take XLA's device wherever torch_xla is installed
    ask_for_huge_pages()  # so that both sides have the same allocator

    work = args.work / f"{args.minutes:g}_minutes_{args.threads}_threads"
    for language in args.languages:
        for side in args.sides:
            run = work / f"{language}_{side}"
            if not (file := run.with_suffix(".json")).exists():
                corpus = args.data / "languages" / language
                job = (sample_corpus(corpus, work / f"{run.name}_corpus", LABELLED_SECONDS), run, args.minutes)
                file.write_text(json.dumps(trainer(*job) if side == "trainer" else ours(side, *job)))
    return exit_status(targets(work, args.minutes))


if __name__ == "__main__":
    sys.exit(main())
