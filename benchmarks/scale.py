"""Time and memory at full scale.

    python benchmarks/scale.py SPEECH [rows transcripts segment vad scan annotations parquet opening]

SPEECH is a folder of 16 kHz FLAC files. It needs Linux and 5 GB of disk. The exit status is 1 if a target is missed:

    rows         10 million rows add at most 45 s and 1.5 GiB to a run
    transcripts  a million of 180 letters add at most 45 s and 1 GiB to fine-tuning, and under 0.05 GiB to a worker
    segment      10 hours are cut in at most 60 s and under 1 GiB, and the clips hold at least 80% of them
    vad          the same with --vad, at 100 times real time or more
    scan         100,000 files are all listed, in at most 60 s and under 1 GiB
    annotations  100,000 in one file take at most 12 times as long as 10,000, in ELAN's, Praat's and SRT's format
    parquet      ten times the usual 0.3 GB of clips take at most 10% more memory
    opening      a model of a billion random weights is opened in under 6 bytes for each
"""

import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import soundfile
from support import RATE, exit_status, measured, spread

HOURS, FILES = 10, 100_000
COMMAND = ("-m", "speechpt")
# Alone, because in a run a small manifest's peak hides below the run's own.
OPEN = """import sys; from speechpt.config.load import load_config; from speechpt.data.open_split import open_split
from speechpt.tasks import make_task
config = load_config("tiny", sys.argv[1:]); make_task(config).corpus(open_split(config.task, "train"), training=True)"""
BILLION = """import sys, torch; from speechpt.config.load import load_config; from speechpt.util.paths import locate
from speechpt.interop.sharing import write_for_sharing; from speechpt.interop.pretrained import Pretrained
from speechpt.interop.tensor_files import Stored; from speechpt.tasks import make_task
sizes = "model.encoder_layers=48 model.encoder_embed_dim=1280 model.encoder_ffn_embed_dim=5120"
config = load_config("large", sizes.split())
with torch.device("meta"):
    shapes = {name: tuple(x.shape) for name, x in make_task(config).build_model().state_dict().items()}
tensors = {name: Stored(shape, lambda shape=shape: torch.rand(shape) / 50) for name, shape in shapes.items()}
write_for_sharing(Pretrained("random", config, tensors), locate(sys.argv[1]))"""


def rows(_speech: Path, work: Path) -> bool:
    """Each row has a name of its own, of 65 characters, which leads through links to a file of the listed length."""
    rng, results = np.random.default_rng(0), {}
    folders = [rng.bytes(7).hex() for _ in range(1000)]
    for folder in folders:
        (work / folder).symlink_to(".")
    lengths = rng.integers(32_000, 64_000, 2000)
    for length in lengths:
        soundfile.write(work / f"utterance_{length}.flac", rng.normal(0, 0.1, length), RATE)
    for size in (1000, 1000, 1_000_000, 3_000_000, 10_000_000):  # the first warms the caches
        with (work / "train.tsv").open("w") as file:
            file.write(f"{work}\n")
            for _ in range(size // 1000):
                picks = zip(rng.integers(0, 1000, (1000, 3)).tolist(), rng.choice(lengths, 1000).tolist(), strict=True)
                file.writelines(
                    f"{folders[a]}/{folders[b]}/{folders[c]}/utterance_{n}.flac\t{n}\n" for (a, b, c), n in picks
                )
        settings = f"""task.data={work} checkpoint.save_dir={work}/run{size} checkpoint.no_save=true
            task.max_sample_size=64000 dataset.max_tokens=128000 dataset.num_workers=2
            dataset.disable_validation=true optimization.max_update=20"""
        run = measured(*COMMAND, "pretrain", "--config", "tiny", "--device", "cpu", *settings.split())
        results[size] = np.array([*run, measured("-c", OPEN, *settings.split())[1]])
        seconds, peak, private, alone = results[size] - results[1000]
        print(f"{size:,} rows add {seconds:.1f} s, {peak:.2f} GiB at the peak, and {private:.2f} GiB to a worker")
        print(f"  opening them alone takes {alone:.2f} GiB")
    return seconds <= 45 and max(peak, alone) <= 1.5


def transcripts(_speech: Path, work: Path) -> bool:
    rng, results = np.random.default_rng(0), []
    soundfile.write(work / "a.flac", rng.normal(0, 0.1, 10 * RATE), RATE)
    letters = rng.choice(list("ABCDEFGHIJKLMNOPQRSTUVWXYZ"), (1000, 30, 5))
    lines = [" ".join(map("".join, words)) + "\n" for words in letters]
    settings = f"""--config tiny --device cpu task.data={work} task.max_sample_size=160000 dataset.max_tokens=160000
        dataset.num_workers=2 dataset.disable_validation=true optimization.max_update=10""".split()
    for turn, size in enumerate((100, 1_000_000) * 3):
        (work / "train.tsv").write_text(f"{work}\n" + f"a.flac\t{10 * RATE}\n" * size)
        with (work / "train.wrd").open("w") as words, (work / "train.ltr").open("w") as spelled:
            words.writelines(islice(cycle(lines), size))
            spelled.writelines(islice(cycle([" ".join(x[:-1].replace(" ", "|")) + " |\n" for x in lines]), size))
        if not turn:
            measured(*COMMAND, "pretrain", *settings, f"checkpoint.save_dir={work}/origin")
        origin = f"model.w2v_path={work}/origin"
        results.append(measured(*COMMAND, "finetune", *settings, origin, f"checkpoint.save_dir={work}/{turn}"))
    added = np.subtract(results[1::2], results[::2])
    seconds, (peak, private) = added[:, 0].tolist(), added[:, 1:].max(0)
    print(f"A million transcripts add {spread(seconds)} s, and {peak:.2f} GiB at the peak; {private:.2f} to a worker")
    return np.median(seconds) <= 45 and peak <= 1 and private < 0.05


def segment(flag: str, most_seconds: float, speech: Path, work: Path) -> bool:
    files = cycle(sorted(speech.rglob("*.flac")))
    with soundfile.SoundFile(work / "long.flac", "w", RATE, 1) as recording:
        while recording.frames < HOURS * 3600 * RATE:
            recording.write(soundfile.read(next(files), dtype="int16")[0])
    seconds, peak, _ = measured(*COMMAND, "manifest", work / "long.flac", work, flag, "--split", "train")
    lengths = np.loadtxt(work / "train.tsv", skiprows=1, usecols=1, comments=None) / RATE
    print(f"{HOURS} hours cut in {seconds:.1f} s, {HOURS * 3600 / seconds:,.0f} times real time, in {peak:.2f} GiB")
    print(f"{len(lengths):,} clips of {lengths.mean():.1f} s on average hold {lengths.sum() / HOURS / 3600:.0%} of it")
    return seconds <= most_seconds and peak < 1 and lengths.sum() >= 0.8 * HOURS * 3600


def scan(_speech: Path, work: Path) -> bool:
    rng = np.random.default_rng(0)
    for index in range(FILES):
        (folder := work / str(index // 100)).mkdir(exist_ok=True)
        soundfile.write(folder / f"{index}.flac", rng.normal(0, 0.001, RATE // 4), RATE)
    seconds, peak, _ = measured(*COMMAND, "manifest", work, work)
    listed = sum(len((work / name).read_text().splitlines()) - 1 for name in ("train.tsv", "valid.tsv"))
    print(
        f"{listed:,} of {FILES:,} files listed in {seconds:.1f} s, {FILES / seconds:,.0f} a second, in {peak:.2f} GiB"
    )
    return listed == FILES and seconds <= 60 and peak < 1


def annotations(_speech: Path, work: Path) -> bool:
    """One recording holds them all, which is the worst case for comparing neighbours. Its low rate keeps it small."""
    rng, ratios = np.random.default_rng(0), []
    for kind, write in {"eaf": _as_elan, "TextGrid": _as_textgrid, "srt": _as_srt}.items():
        seconds = []
        for size in (10_000, 100_000):
            (folder := work / f"{kind}{size}").mkdir()
            soundfile.write(folder / "a.wav", rng.integers(-9000, 9000, 2000 * size, np.int16), 1000)
            texts = [" ".join(map("".join, words)) for words in rng.choice(list("abdefgikmo"), (size, 4, 4))]
            (folder / f"a.{kind}").write_text(write(texts))
            seconds.append(measured(*COMMAND, "manifest", folder, dest := work / f"{kind}{size}_manifests")[0])
            labels = [line for file in dest.glob("*.wrd") for line in file.read_text().splitlines()]
            if sorted(labels) != sorted(texts):
                return False
            (folder / "a.wav").unlink()
        ratios.append(seconds[1] / seconds[0])
        print(
            f"{kind}: 10,000 annotations in {seconds[0]:.1f} s, 100,000 in {seconds[1]:.1f} s: {ratios[-1]:.1f} times"
        )
    return max(ratios) <= 12


def _as_elan(texts: list[str]) -> str:
    """Two speakers take turns, and each has a tier of translations too."""
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{n}" TIME_VALUE="{2000 * n}"/>\n' for n in range(len(texts) + 1))
    tiers = ""
    for speaker in (0, 1):
        for name, kind, place in (
            ("tx", "ALIGNABLE", 'ANNOTATION_ID="a{0}" TIME_SLOT_REF1="t{0}" TIME_SLOT_REF2="t{1}"'),
            ("ft", "REF", 'ANNOTATION_ID="r{0}" ANNOTATION_REF="a{0}"'),
        ):
            lines = (
                f"<ANNOTATION><{kind}_ANNOTATION {place.format(n, n + 1)}><ANNOTATION_VALUE>{texts[n]}"
                f"</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>\n"
                for n in range(speaker, len(texts), 2)
            )
            tiers += f'<TIER TIER_ID="{name}@{speaker}">{"".join(lines)}</TIER>'
    return f"<ANNOTATION_DOCUMENT><TIME_ORDER>{slots}</TIME_ORDER>{tiers}</ANNOTATION_DOCUMENT>"


def _as_textgrid(texts: list[str]) -> str:
    end = 2 * len(texts)
    head = f'"ooTextFile"\n"TextGrid"\n0\n{end}\n<exists>\n1\n"IntervalTier"\n"tx"\n0\n{end}\n{len(texts)}\n'
    return head + "".join(f'{2 * n}\n{2 * n + 2}\n"{text}"\n' for n, text in enumerate(texts))


def _as_srt(texts: list[str]) -> str:
    times = [f"{x // 3600:02}:{x // 60 % 60:02}:{x % 60:02},000" for x in range(0, 2 * len(texts) + 1, 2)]
    return "".join(f"{n + 1}\n{times[n]} --> {times[n + 1]}\n{text}\n\n" for n, text in enumerate(texts))


def parquet(speech: Path, work: Path) -> bool:
    """Each is one file, in row groups of 100 clips, as Hugging Face writes them."""
    import pyarrow.parquet

    clips = [{"bytes": file.read_bytes(), "path": file.name} for file in sorted(speech.rglob("*.flac"))[:100]]
    group = pyarrow.table({"audio": clips, "text": ["some words"] * len(clips)})
    peaks = []
    for size in (0.3e9, 3e9):
        with pyarrow.parquet.ParquetWriter(work / "a.parquet", group.schema) as writer:
            for _ in range(round(size / group.nbytes)):
                writer.write_table(group)
        seconds, peak, _ = measured(*COMMAND, "manifest", work / "a.parquet", work / str(size), "--split", "train")
        print(f"{size / 1e9:g} GB of parquet copied in {seconds:.1f} s, in {peak:.3f} GiB")
        peaks.append(peak)
    return peaks[1] <= 1.1 * peaks[0]


def opening(_speech: Path, work: Path) -> bool:
    measured("-c", BILLION, work)
    parameters = (work / "model.safetensors").stat().st_size / 4
    jobs = {
        "its header alone": "from speechpt.checkpoint.open import open_pretrained as load; load(sys.argv[1])",
        "speechpt.load": "import speechpt; speechpt.load(sys.argv[1], 'cpu')",
    }
    for name, code in jobs.items():
        peak = measured("-c", f"import sys; {code}", work)[1]
        print(f"{name}: {peak:.2f} GiB, or {peak * 2**30 / parameters:.2f} bytes for each of {parameters:,.0f} weights")
    return peak * 2**30 < 6 * parameters


def main() -> int:
    jobs = {"rows": rows, "transcripts": transcripts, "scan": scan, "parquet": parquet, "opening": opening}
    jobs["annotations"] = annotations
    jobs |= {"segment": partial(segment, "--segment", 60), "vad": partial(segment, "--vad", HOURS * 36)}
    names = sys.argv[2:] or list(jobs)
    if len(sys.argv) < 2 or not set(names) <= set(jobs):
        sys.exit(__doc__)
    met = {}
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            met[name] = jobs[name](Path(sys.argv[1]), Path(folder))
    return exit_status(met)


if __name__ == "__main__":
    sys.exit(main())
