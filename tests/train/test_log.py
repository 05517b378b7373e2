import pytest
from rich.cells import cell_len

from speechpt.checkpoint.run_folder import RunFolder
from speechpt.tasks import TASKS
from speechpt.train.log import RunLog, plain_line
from speechpt.util.paths import locate

LINE = {"num_updates": 1_000_000, "epoch": 1234.5, "loss": 1234.5, "lr": 5e-4, "audio_per_s": 123_456}


@pytest.mark.parametrize("size", [0.5, 640.0, 1e30])
@pytest.mark.parametrize("name", TASKS)
def test_every_objectives_lines_fit_100_columns(name, size, capsys):
    shown = TASKS[name].shown
    log, values = RunLog(RunFolder(locate("run")), 0, shown), LINE | dict.fromkeys(shown, size)
    log.write("train", values | {"gnorm": size, "mfu": 0.4})
    log.write("valid", values | {"partial": True})
    log.close()
    train, valid = capsys.readouterr().err.splitlines()
    assert len(train) <= 100 and len(valid) <= 100
    assert train.startswith("train 1000000 | loss 1234.500 |") and "audio_per_s 123,456" in train
    assert valid.startswith(f"valid 1000000 | loss 1234.500 | {next(iter(shown))} ") and valid.endswith("| partial")
    assert all(line.keys() >= values.keys() for line in RunFolder(locate("run")).log_lines())


def test_a_line_without_a_limit_has_every_number():
    shown = TASKS["wav2vec2"].shown
    line = plain_line("valid", LINE | dict.fromkeys(shown, 1.0), shown)
    assert all(f"| {name} " in line for name in (*shown, "loss", "lr", "epoch", "audio_per_s"))


def test_transcripts_are_cut_by_their_width_on_the_screen(capsys):
    log = RunLog(RunFolder(locate("run")), 0, {})
    log.text("transcripts", ["[bold]short", "A" * 200, "語" * 60], 1)
    log.close()
    short, *long = capsys.readouterr().err.splitlines()
    assert short == "  [bold]short" and all(cell_len(line) == 100 and line.endswith("...") for line in long)
