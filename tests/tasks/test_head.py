"""A trained head that meets another language, and its own learning rate."""

import shutil
from pathlib import Path

import pytest

from speechpt import finetune
from speechpt.checkpoint.open import open_pretrained
from speechpt.tasks.head import extend_vocabulary, known_share
from speechpt.text.vocabulary import SPECIALS, Vocabulary
from tests.inference.support import ctc_folder
from tests.support import CPU, SHRUNK, finetuning, needs_xla, read_log, read_tensors


@pytest.mark.parametrize(
    ("known", "labels", "expected"),
    [
        ("| A B Q", "a b |", "| a b q"),
        ("| A B", "a ä ß |", "| a b ä ß"),
        ("| a ß", "A B |", "| A ß B"),
        ("| A B", "A a |", "| A B a"),
        ("| a A", "a b |", "| a A b"),
        ("| A B", "क ि |", "| A B क ि"),
        ("| E\u0301", "é |", "| é"),
        ("你 好", "你 们 |", "你 好 们"),
        ("你 好", "a b |", "你 好 a b |"),
        ("AA SH T", "SH ZH", "AA SH T ZH"),
    ],
)
def test_a_vocabulary_keeps_its_order_and_takes_the_transcripts_case(known, labels, expected):
    extended = extend_vocabulary(Vocabulary((*known.split(), "[PAD]"), len(known.split())), labels.split())
    assert [x for x in extended.symbols if x != "[PAD]"] == expected.split()
    assert extended.symbols[extended.blank] == "[PAD]"


def test_a_head_knows_letters_in_either_case_and_with_accents_but_not_another_script():
    english = Vocabulary((*SPECIALS, *"|ABS"))
    assert known_share(english, [*"aäß|ŋ"]) == 0.75 and known_share(english, [*"аб|"]) == 0  # noqa: RUF001


def test_an_extended_head_keeps_its_rows_and_starts_a_letter_from_its_like(labelled, capsys):
    for file in Path(shutil.copytree(labelled, "data")).glob("*.ltr*"):
        file.write_text(file.read_text().lower().replace("c", "ä").replace("b", "ŋ"))
    theirs = ctc_folder("theirs", *SHRUNK, vocabulary=Vocabulary((*"|AB", "[UNK]", "[PAD]"), blank=4)).head
    assert finetune.main(finetuning("data", "theirs", "run", *CPU, "optimization.lr=0")) == 0
    assert "in the transcripts' case, and adding 2: ä ŋ." in capsys.readouterr().err
    ours = open_pretrained("run")
    assert ours.vocabulary == Vocabulary((*"|ab", "[UNK]", "[PAD]", *"äŋ"), blank=4)
    weight, bias = (ours.tensors[f"head.{name}"].read() for name in ("weight", "bias"))
    assert weight[:5].equal(theirs.weight) and bias[:5].equal(theirs.bias)
    assert weight[5].equal(weight[1]) and bias[5] < bias[1] and not weight[6].equal(weight[2])


@pytest.mark.parametrize("has_head", [False, True])
def test_corpora_in_different_cases_share_one_alphabet(has_head, labelled, origin):
    for file in Path(shutil.copytree(labelled, "lower")).glob("*.ltr*"):
        file.write_text(file.read_text().lower())
    ctc_folder("theirs", *SHRUNK)
    assert finetune.main(finetuning(f"[lower,{labelled}]", "theirs" if has_head else origin, "run", *CPU)) == 0
    assert open_pretrained("run").vocabulary.case == "lower"
    lower, upper, _ = read_log("run", "valid")[:3]
    assert upper["corpus"] == str(labelled) and (upper["cer"], upper["wer"]) == (lower["cer"], lower["wer"])


def test_words_that_were_not_spelled_out_do_not_become_symbols(labelled, capsys):
    Path(shutil.copytree(labelled, "data"), "train.ltr").write_text("ABBA |\n" * 14)
    ctc_folder("theirs", *SHRUNK)
    assert finetune.main(finetuning("data", "theirs", "run", *CPU)) == 2
    assert "Put a space between letters" in capsys.readouterr().err


def test_a_head_of_phonemes_does_not_become_one_of_words(labelled, capsys):
    Path(shutil.copytree(labelled, "data"), "train.ltr").unlink()
    Path("data/train.wrd").write_text("AA CAB\n" * 14)
    ctc_folder("theirs", *SHRUNK, vocabulary=Vocabulary((*SPECIALS, "AA", "SH")))
    assert finetune.main(finetuning("data", "theirs", "run", *CPU)) == 2
    assert "model.reset_head=true" in capsys.readouterr().err


@pytest.mark.parametrize("device", [CPU, pytest.param(["--tpu"], marks=needs_xla)], ids=["cpu", "xla"])
def test_the_head_and_the_encoder_each_move_at_their_own_rate(device, labelled, origin):
    def first_update(run, *rates):
        settings = [*device, "model.freeze_finetune_updates=0", "task.num_batch_buckets=1", *rates]
        assert finetune.main(finetuning(labelled, origin, run, *settings, updates=1)) == 0
        return read_tensors(open_pretrained(run))

    slow, fast = first_update("slow", "optimization.lr=0.001"), first_update("fast", "optimization.lr=0.1")
    both = first_update("both", "optimization.lr=0.001", "optimization.head_lr=0.1")
    assert not slow["head.weight"].allclose(fast["head.weight"], atol=1e-3)
    for name, tensor in both.items():
        assert tensor.allclose((fast if name.startswith("head.") else slow)[name], atol=1e-6), name
