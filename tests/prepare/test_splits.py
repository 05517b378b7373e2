"""Held-out speech stays held out, as `speechpt manifest` draws the splits and as a corpus changes."""

import shutil
from pathlib import Path

import pytest
import soundfile

from speechpt.audio.reading import read
from tests.support import command, contents, listed, python, sentence, write_eaf, write_noise

SIDES = ("train", "valid", "test")


def sides(folder="data_manifests"):
    return {side: listed(side, folder) for side in SIDES if Path(folder, f"{side}.tsv").exists()}


def side_by_sound(folder="data_manifests"):
    """A clip's samples say which it is, also in a shard."""
    return {read(x)[8000:8040].round(3).tobytes(): side for side, clips in sides(folder).items() for x in clips}


def seconds(clips):
    return sum(clip.samples for clip in clips) / 16000


def overlap(folder="data_manifests"):
    """The longest stretch that a train clip shares with a valid one, in seconds."""
    spans = {side: [(x.file, x.start, x.start + x.samples) for x in clips] for side, clips in sides(folder).items()}
    return (
        max(min(a[2], b[2]) - max(a[1], b[1]) for a in spans["train"] for b in spans["valid"] if a[0] == b[0]) / 16000
    )


def grow(first, end, folder="audio"):
    for number in range(first, end):
        write_noise(f"{folder}/{number}.wav", 3, number).with_suffix(".txt").write_text(sentence(number))


def write_speakers(speakers, clips, length):
    rows = ["path,text,speaker"]
    for number in range(speakers * clips):
        rows.append(f"{write_noise(f'audio/{number}.wav', length, number)},{sentence(number)},s{number % speakers}")
    Path("corpus.csv").write_text("\n".join(rows))


def speakers_of(side):
    return set(Path(f"data_manifests/{side}.spk").read_text().split())


def test_the_default_holds_out_five_minutes_of_other_speakers_and_says_so(capsys):
    write_speakers(12, 10, 20)
    assert command("manifest", "corpus.csv") == 0
    assert list(sides()) == ["train", "valid"] and 300 <= seconds(sides()["valid"]) <= 400
    assert len(speakers_of("valid")) == 2 and not speakers_of("valid") & speakers_of("train")
    assert "Holding out 2 speakers of 12 for valid" in capsys.readouterr().err


def test_two_labelled_hours_get_a_test_split_of_further_speakers():
    write_speakers(20, 10, 37)
    assert command("manifest", "corpus.csv") == 0
    assert seconds(sides()["test"]) >= 600 and seconds(sides()["valid"]) >= 300
    assert sum(len(speakers_of(side)) for side in SIDES) == 20 and Path("data_manifests/test.wrd").exists()
    assert command("manifest", "corpus.csv", "asked", "--test-percent", "25%", "--valid-percent", "0.1") == 0
    assert [len(clips) for clips in sides("asked").values()] == [130, 20, 50]


def test_too_few_speakers_are_divided_by_recording(capsys):
    for number in range(8):
        write_noise(f"audio/{number}.wav", 200, number)
        write_eaf(f"audio/{number}.eaf", {"ab"[number % 2]: [(x, x + 9, "a b") for x in range(0, 200, 10)]})
    assert command("manifest", "audio") == 0
    train, valid = ({clip.file for clip in clips} for clips in sides().values())
    assert (len(train), len(valid)) == (6, 2) and "2 recordings of 8" in capsys.readouterr().err


def test_librispeechs_speakers_are_known(reference_data):
    assert command("manifest", reference_data / "librispeech/train") == 0
    train, valid = ({Path(clip.file).parts[-3] for clip in clips} for clips in sides().values())
    assert valid == speakers_of("valid") and not train & valid and seconds(sides()["valid"]) >= 300


@pytest.mark.parametrize("unit", ["auto", "clip", "speaker"])
def test_overlapping_tiers_are_never_on_both_sides(unit):
    write_noise("audio/talk.wav", 200, 0)
    anna, bo = ([(x + shift, x + shift + 8, "a b") for x in range(0, 200, 10)] for shift in (0, 1))
    write_eaf("audio/talk.eaf", {"anna": anna[:15], "bo": bo[5:]})
    both = ["manifest", "audio", "--tier", "anna,bo", "--keep-doubtful"]
    assert command(*both, "--valid-by", unit, "--valid-percent", "0.3") == 0
    assert overlap() <= 0
    before = contents("data_manifests")
    assert command(*both) == 0 and contents("data_manifests") == before


def test_copies_in_any_lossless_format_and_at_other_speeds_stay_together():
    grow(0, 20)
    shutil.copytree("audio", "backup")
    for number in range(20):
        soundfile.write(f"backup/flac_{number}.flac", *soundfile.read(f"audio/{number}.wav", dtype="int16"))
        write_noise(f"backup/slow_{number}.wav", 3.3, 100 + number)
        for name in (f"audio/{number}", f"backup/{number}", f"backup/flac_{number}", f"backup/slow_{number}"):
            Path(f"{name}.txt").write_text(sentence(number) + " A" * ("flac" in name))
    shutil.move("backup", "audio/backup")
    assert command("manifest", "audio") == 0
    train, valid = ({Path(x.file).stem.split("_")[-1] for x in clips} for clips in sides().values())
    assert valid and not train & valid and sum(map(len, sides().values())) == 80


def test_a_copy_of_the_corpuss_own_test_audio_is_left_out_of_train(capsys):
    grow(0, 5, "audio/train")
    grow(4, 7, "audio/test")
    assert command("manifest", "audio", "--valid-percent", "0") == 0
    assert [len(clips) for clips in sides().values()] == [4, 3]
    assert "overlaps or copies held-out audio: train/4.wav" in capsys.readouterr().out


def test_a_single_clip_is_not_its_own_valid_split(capsys):
    write_noise("audio/talk.wav", 100, 0)
    assert command("manifest", "audio") == 0 and list(sides()) == ["train"]
    assert "--segment" in capsys.readouterr().err
    assert command("manifest", "audio", "--segment") == 0 and overlap() <= 0


@pytest.mark.parametrize("pack", [[], ["--pack"]], ids=["loose", "packed"])
def test_a_moved_boundary_moves_no_utterance(pack):
    write_noise("audio/story.wav", 320, 0, rate=16000)

    def import_with(shift):
        words = [(5 * n + 0.5 - shift * (n % 2), 5 * n + 5.5, sentence(n)) for n in range(63)]
        write_eaf("audio/story.eaf", {"tx": words})
        assert command("manifest", "audio", "--valid-percent", "0.15", *pack) == 0
        return [Path(f"data_manifests/{side}.wrd").read_text() for side in ("train", "valid")]

    assert import_with(0) == import_with(0.02) == import_with(-0.4)


def test_an_annotation_that_joins_two_sides_is_left_out(capsys):
    write_noise("audio/story.wav", 100, 0)
    write_eaf("audio/story.eaf", {"tx": [(x, x + 9, "a b") for x in range(0, 100, 10)]})
    assert command("manifest", "audio", "--valid-percent", "0.1") == 0
    held = sides()["valid"][0].start // 16000
    joined = min(held, 80)
    others = [(x, x + 9, "a b") for x in range(0, 100, 10) if x not in (joined, joined + 10)]
    write_eaf("audio/story.eaf", {"tx": [*others, (joined, joined + 19, "a b a b")]})
    assert command("manifest", "audio") == 0 and len(sides()["train"]) == 8
    assert "joins audio that the destination has in two splits" in capsys.readouterr().out


@pytest.mark.parametrize("pack", [[], ["--pack"]], ids=["loose", "packed"])
@pytest.mark.parametrize("change", ["fails", "rises", "moves", "forgets", "leaves"])
def test_a_growing_corpus_keeps_every_side(change, pack):
    grow(0, 40)
    options = ["--valid-percent", "0.2", *pack]
    assert command("manifest", "audio", *options) == 0
    before = side_by_sound()
    grow(40, 70)
    if change == "fails":
        full_disk = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (512, 512)); import speechpt.manifest as m"
        was = contents("data_manifests")
        assert python("-c", f"{full_disk}; exit(m.main())", "audio", *options).returncode == 2
        assert contents("data_manifests") == was
    elif change == "rises":
        options[1] = "0.4"
    elif change == "moves":
        for number in range(70):
            for suffix in ("wav", "txt"):
                Path(f"audio/{number}.{suffix}").rename(f"audio/take_{69 - number}.{suffix}")
    elif change == "forgets":  # as when only the manifests and shards were copied
        for file in Path("data_manifests").iterdir():
            if file.suffix not in (".tsv", ".zip"):
                file.unlink()
    else:
        shutil.move("audio", "away")
        grow(40, 70)
        assert command("manifest", "audio", *options) == 0
        grow(0, 40)
    assert command("manifest", "audio", *options) == 0
    after = side_by_sound()
    assert after.items() >= before.items() and len(after) == 70
    assert len(sides()["valid"]) == (28 if change == "rises" else 14)


def test_a_higher_share_takes_nothing_from_train_and_names_the_way_out(capsys):
    grow(0, 20)
    assert command("manifest", "audio", "--valid-percent", "0.1") == 0
    before = sides()
    assert command("manifest", "audio", "--valid-percent", "0.5") == 0
    assert sides() == before and "A new --dest draws the splits anew" in capsys.readouterr().err


def test_a_row_that_is_moved_by_hand_stays_there():
    grow(0, 10)
    assert command("manifest", "audio") == 0
    *kept, moved = Path("data_manifests/train.tsv").read_text().splitlines(keepends=True)
    Path("data_manifests/train.tsv").write_text("".join(kept))
    with open("data_manifests/valid.tsv", "a") as valid:
        valid.write(moved)
    before = side_by_sound()
    assert command("manifest", "audio") == 0 and side_by_sound() == before


def test_a_test_split_of_other_audio_is_not_replaced():
    write_speakers(20, 10, 37)
    grow(500, 503, "field")
    assert command("manifest", "field", "--split", "test") == command("manifest", "corpus.csv") == 0
    assert len(sides()["test"]) == 3


def test_no_hint_leads_to_a_command_that_drops_the_labels(capsys):
    write_noise("elan/a.wav", 30, 0)
    write_eaf("elan/a.eaf", {"tx": [(0, 5, "a b"), (10, 15, "b a")]})
    write_noise("long/a.wav", 200, 0).with_suffix(".txt").write_text("a b " * 500)
    for source in ("elan", "long"):
        assert command("manifest", source, f"{source}_manifests") == 0
        hints = [line for line in "".join(capsys.readouterr()).splitlines() if "--segment" in line]
        assert hints and all("--dest unlabelled" in line for line in hints)


def test_another_seed_draws_the_test_split_anew_too():
    write_speakers(20, 10, 37)
    for seed in (1, 2):
        assert command("manifest", "corpus.csv", "--seed", seed) == 0
        assert sum(len(speakers_of(side)) for side in SIDES) == len(set().union(*map(speakers_of, SIDES))) == 20


def test_a_valid_split_that_the_user_chose_is_not_replaced():
    grow(0, 6)
    grow(6, 8, "held")
    assert command("manifest", "audio", "--split", "train") == command("manifest", "held", "--split", "valid") == 0
    before = sides()
    assert command("manifest", "audio") == 0 and sides() == before


def test_a_folder_of_altered_copies_is_not_the_valid_split():
    for kind, folder in enumerate(("original", "slow", "fast", "noisy")):
        for number in range(8):
            write_noise(f"audio/{folder}/{number}.wav", 3, 10 * number + kind).with_suffix(".txt").write_text(
                sentence(number)
            )
    assert command("manifest", "audio") == 0
    train, valid = ({Path(clip.file).name for clip in clips} for clips in sides().values())
    assert not train & valid


def test_a_large_corpus_of_few_folders_loses_no_whole_folder():
    for number in range(20):
        write_noise(f"audio/language{number % 5}/{number}.wav", 2000, number)
    assert command("manifest", "audio") == 0 and len(sides()["valid"]) == 1


def test_new_annotations_join_their_recordings_side():
    for clips in (10, 20):
        for number in range(16):
            write_noise(f"audio/{number}.wav", 200, number)
            write_eaf(f"audio/{number}.eaf", {"abcd"[number % 4]: [(10 * x, 10 * x + 9, "a b") for x in range(clips)]})
        assert command("manifest", "audio", "--valid-percent", "0.06") == 0
        train, valid = ({clip.file for clip in clips} for clips in sides().values())
        assert len(valid) == 1 and not train & valid


def test_a_released_folder_with_one_recording_in_both_splits_can_be_cut():
    write_noise("audio/talk.wav", 100, 0)
    Path("data_manifests").mkdir()
    for side in ("train", "valid"):
        Path(f"data_manifests/{side}.tsv").write_text(f"{Path('audio').absolute()}\ntalk.wav\t1600000\n")
    assert command("manifest", "audio", "--segment") == 0
    assert seconds(sides()["train"]) > seconds(sides()["valid"]) and overlap() <= 0
