"""Helpers that several test files use."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from speechpt.backend.choose import open_backend
from speechpt.checkpoint.format import Progress, Snapshot
from speechpt.checkpoint.run_folder import RunFolder
from speechpt.config.load import load_config
from speechpt.config.schema import CommonConfig
from speechpt.data.dataset import Dataset
from speechpt.data.loader import as_tensors
from speechpt.data.manifest import read_manifest
from speechpt.data.open_split import open_split
from speechpt.data.sampler import BatchSampler
from speechpt.kernels import swap
from speechpt.kernels.channels_last import PiecewiseEncoder
from speechpt.kernels.norm import WrittenOutLayerNorm
from speechpt.kernels.time_last_attention import TimeLastAttention
from speechpt.model.attention import Attention
from speechpt.model.feature_encoder import FeatureEncoder
from speechpt.model.layers import LayerNorm
from speechpt.model.log_mel import LogMel
from speechpt.model.noise import Noise
from speechpt.tasks import make_task
from speechpt.text.vocabulary import spell
from speechpt.train.step import TrainStep, build_model
from speechpt.util.paths import locate

ROOT = Path(__file__).resolve().parent.parent

needs_xla = pytest.mark.skipif(find_spec("torch_xla") is None, reason="torch_xla is not installed")
needs_cuda = pytest.mark.cuda  # skipped without one
DEVICES = ["cpu", pytest.param("tpu", marks=needs_xla, id="xla"), pytest.param("cuda", marks=needs_cuda)]

NO_DROPOUT = [
    f"model.{key}=0"
    for key in ("dropout", "attention_dropout", "dropout_input", "dropout_features", "encoder_layerdrop")
]
LARGE_STYLE = [
    "model.extractor_mode=layer_norm",
    "model.layer_norm_first=true",
    "model.conv_bias=true",
    "task.normalize=true",
]
SHRUNK = [
    "model.conv_feature_layers=[(8, 10, 5), (8, 8, 8), (12, 16, 8)]",
    "model.encoder_layers=1",
    "model.encoder_embed_dim=16",
    "model.encoder_ffn_embed_dim=16",
    "model.encoder_attention_heads=2",
    "model.conv_pos=8",
    "model.conv_pos_groups=2",
    "model.final_dim=8",
    "model.latent_vars=8",
    "task.max_sample_size=16000",
    "task.min_sample_size=0",
    "task.num_batch_buckets=1",
    "dataset.max_tokens=32000",
]
# With so large an epsilon, a step is proportional to its gradient, and does not amplify rounding errors.
SMOOTH_STEPS = ["optimization.lr=0.1", "optimizer.adam_eps=1"]
TPU_KERNELS = {FeatureEncoder: PiecewiseEncoder, Attention: TimeLastAttention, LayerNorm: WrittenOutLayerNorm}
CPU = ["--device", "cpu"]


def arguments(data, run="run", *more, updates=6):
    """For `speechpt pretrain`."""
    settings = [f"task.data={data}", f"checkpoint.save_dir={run}", f"optimization.max_update={updates}"]
    return ["--config", "tiny", *settings, *more]


def voice(samples, seed=0, rate=16000):
    """A smooth, speech-like signal: harmonics of a wandering pitch, and a little noise."""
    rng = np.random.default_rng(seed)
    time = np.arange(samples) / rate
    phase = 2 * np.pi * np.cumsum(rng.uniform(100, 200) + 40 * np.sin(2 * np.pi * rng.uniform(1, 4) * time)) / rate
    wave = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 8)) * (1.2 + np.sin(17 * time))
    return (0.08 * wave + 0.003 * rng.standard_normal(samples)).astype(np.float32)


def write_audio(path, samples, seed=0, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, voice(samples, seed, rate), rate)
    return path


def encode(path, wave, rate, codec, container=None, options=None, bit_rate=96000, gap=0):
    """Through FFmpeg's encoders, with no made-up noise in AAC. Timestamps jump by `gap` seconds after packet 50."""
    import av

    with av.open(str(path), "w", container, container_options=options or {}) as file:
        stream = file.add_stream(codec, rate, layout="mono", options={"aac_pns": "0"} if codec == "aac" else {})
        stream.bit_rate = bit_rate
        frame = av.AudioFrame.from_ndarray(wave[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        for number, packet in enumerate([*stream.encode(frame), *stream.encode(None)]):
            if gap and number > 50:
                packet.pts = packet.dts = packet.pts + round(gap / packet.time_base)
            file.mux(packet)
    return path


def write_noise(path, seconds, seed, rate=1000):
    """A recording unlike any other. The low rate makes hours cheap."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(seed).integers(-9000, 9000, round(seconds * rate), np.int16), rate)
    return path


def write_eaf(path, tiers):
    """`tiers` has each tier's (start, end, text), in seconds. A tier's name is its speaker's."""
    slots, body = [], ""
    for name, annotations in tiers.items():
        body += f'<TIER TIER_ID="{name}" PARTICIPANT="{name}">'
        for start, end, text in annotations:
            slots += [start, end]
            times = f'TIME_SLOT_REF1="t{len(slots) - 2}" TIME_SLOT_REF2="t{len(slots) - 1}"'
            body += f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{len(slots)}" {times}>'
            body += f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
        body += "</TIER>"
    order = "".join(f'<TIME_SLOT TIME_SLOT_ID="t{i}" TIME_VALUE="{round(1000 * x)}"/>' for i, x in enumerate(slots))
    Path(path).write_text(f"<ANNOTATION_DOCUMENT><HEADER/><TIME_ORDER>{order}</TIME_ORDER>{body}</ANNOTATION_DOCUMENT>")


def sentence(number):
    """Five words of A, B and C, which differ for each number."""
    rng = np.random.default_rng(number)
    return " ".join("".join(rng.choice(list("ABC"), 4)) for _ in range(5))


def write_spoken_folder(folder, clips, first=0, seconds=2.5):
    """Recordings that all differ, each with a transcript beside it."""
    for number in range(first, first + clips):
        file = write_audio(Path(folder, f"clip{number}.wav"), round(16000 * seconds) + number, seed=number)
        file.with_suffix(".txt").write_text(sentence(number))
    return str(folder)


def command(*words):
    """Run a command in this process, on the CPU, and return its exit status."""
    from speechpt.__main__ import main

    return main([*map(str, words), *(() if words[0] in ("manifest", "lm") else CPU)])


def contents(folder):
    """Every file under a folder, hidden ones too."""
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def listed(split="train", folder="data_manifests", audio_root=None):
    manifest = read_manifest(locate(folder) / f"{split}.tsv", audio_root)
    return [manifest.clip(index) for index in range(len(manifest))]


def write_corpus(folder, train=range(14000, 42000, 2000), valid=(15000, 21000, 30000, 36000, 40000)):
    for split, lengths in (("train", train), ("valid", valid)):
        rows = [f"{write_audio(folder / f'{split}{i}.wav', n, seed=n).name}\t{n}\n" for i, n in enumerate(lengths)]
        (folder / f"{split}.tsv").write_text(f"{folder}\n" + "".join(rows))
    return folder


def write_labelled_corpus(folder):
    """As `write_corpus`, with a few words for each clip. One training clip is silent."""
    write_corpus(folder)
    for split, clips in (("train", 14), ("valid", 5)):
        texts = [" ".join(["ABBA", "CAB", "A", "BAC"][index % 4 :][: 1 + index // 4]) for index in range(clips)]
        texts[5:6] = [""] * (split == "train")
        (folder / f"{split}.ltr").write_text("".join(f"{spell(text)}\n" for text in texts))
    (folder / "dict.ltr.txt").write_text("| 9\nA 8\nB 7\nC 6\n")
    return folder


def finetuning(data, origin, run="run", *more, updates=4):
    """For `speechpt finetune`. The first two updates train the head alone."""
    settings = [f"model.w2v_path={origin}", "model.freeze_finetune_updates=2", *more]
    return arguments(data, run, *settings, updates=updates)


def tiny(*overrides, data=None):
    return load_config("tiny", [*([f"task.data={data}"] if data else []), *overrides])


def model_for(config, device="cpu"):
    return build_model(make_task(config), open_backend(device))


def with_kernels(model, kernels, dtype=torch.float32):
    swap(model, kernels)
    for module in model.modules():
        if isinstance(module, FeatureEncoder | LogMel):
            module.dtype = dtype
    return model


def tuned(model, backend):
    """In fp32 with the device's kernels, which on XLA are a TPU's."""
    backend.tune(model, CommonConfig(precision="fp32", kernels="tpu" if backend.compiles_shapes else "auto"), 0)
    return model


def save(run, update, config=None, model=None, vocabulary=None):
    """Returns the checkpoint's path, if it is on a disk."""
    config = config or tiny()
    snapshot = Snapshot(config, Progress(update), (model or model_for(config)).state_dict(), {}, vocabulary)
    return RunFolder(locate(run)).add(snapshot).on_disk


def load_corpus(config, split):
    return make_task(config).corpus(open_split(config.task, split), training=split == "train")


def targets_of(config):
    return make_task(config).targets(None, training=True)


def training_batch(config, update=1, micro_batches=(0,)):
    corpus = load_corpus(config, "train")
    sampler = BatchSampler(corpus.buckets, config.optimization.micro_batches, config.common.seed)
    planned = [sampler.micro_batch(update, index) for index in micro_batches]
    batch, _ = Dataset(corpus.manifest, targets_of(config), config).load(planned)
    return as_tensors(batch)


def noise_of(batch):
    return Noise(batch.seeds.flatten())


def read_tensors(pretrained):
    return {name: tensor.read() for name, tensor in pretrained.tensors.items()}


def statistics_and_gradients(model, config, batch):
    model.zero_grad()
    task = make_task(config)
    scalars = {name: torch.tensor([value]) for name, value in task.schedule(0).items()}
    statistics = task.loss(model, batch, scalars, noise_of(batch))
    statistics["loss"].backward()
    gradients = {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}
    return {name: value.detach() for name, value in statistics.items()}, gradients


def assert_close(actual, expected, tolerance=1e-4, name="", floor=0.0):
    """The difference is within `tolerance` of the expected tensor's norm, plus an absolute `floor`."""
    actual, expected = (torch.as_tensor(x).detach().cpu().double() for x in (actual, expected))
    assert actual.shape == expected.shape, name
    error, norm = float((actual - expected).norm()), float(expected.norm())
    assert error <= tolerance * norm + floor, f"{name}: off by {error:.3g} at a norm of {norm:.3g}"


def assert_all_close(actual, expected, tolerance=1e-4):
    """For dictionaries of tensors. Those that are zero in exact arithmetic are measured against the largest."""
    assert actual.keys() == expected.keys()
    largest = max(float(tensor.norm()) for tensor in expected.values())
    for name in expected:
        assert_close(actual[name], expected[name], tolerance, name, floor=1e-6 * largest * name.endswith("bias"))


def assert_same_steps(run, expected_run, first, last):
    """Between two checkpoints, the weights move, and move alike in both runs."""

    def change(folder):
        before, after = (load_file(f"{folder}/checkpoint_{update}/model.safetensors") for update in (first, last))
        return torch.cat([(after[name] - before[name]).flatten() for name in sorted(after)])

    assert change(expected_run).norm() > 1e-3
    assert_close(change(run), change(expected_run), 1e-3)


def before_update(monkeypatch, actions):
    """Call `actions[n]()` as update n begins."""
    begin = TrainStep.begin

    def act_and_begin(step, update):
        if update in actions:
            actions[update]()
        begin(step, update)

    monkeypatch.setattr(TrainStep, "begin", act_and_begin)


def read_log(run, split=None):
    lines = [json.loads(line) for line in (Path(run) / "log.jsonl").read_text().splitlines()]
    return [line for line in lines if split in (None, line["split"])]


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
