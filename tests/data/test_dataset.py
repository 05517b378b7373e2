import shutil
import threading

import fsspec
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from speechpt.audio.clips import Clip
from speechpt.audio.reading import read
from speechpt.data import dataset, loader
from speechpt.data.batch import arrays_of, map_arrays
from speechpt.data.dataset import Dataset
from speechpt.data.loader import Loader
from speechpt.data.sampler import BatchSampler, MicroBatch, Share
from speechpt.util import workers
from tests.support import load_corpus, targets_of, tiny, training_batch, write_corpus


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(arrays_of(first), arrays_of(second), strict=True))


def joined(batches):
    return tuple(map(torch.cat, zip(*map(arrays_of, batches), strict=True)))


def validation_rows(config, clips):
    corpus = load_corpus(config, "valid")
    batch, _ = Dataset(corpus.manifest, targets_of(config), config).load([MicroBatch(corpus.buckets[-1], clips)])
    fields = map_arrays(lambda array: array[0], batch)._asdict()
    return fields.pop("targets")._asdict() | fields


@settings(max_examples=30)
@given(st.integers(1, 10**6), st.booleans(), st.booleans(), st.sampled_from([20, 300]))
def test_masks_slots_and_negatives_agree_and_avoid_padding(manifests, update, everywhere, thinned, negatives):
    options = {"negatives_from_everywhere": everywhere, "require_same_masks": thinned, "num_negatives": negatives}
    config = tiny(*(f"model.{key}={value}" for key, value in options.items()), data=manifests)
    batch = training_batch(config, update)
    assert not thinned or len(set(batch.tokens.flatten().tolist())) == 1
    for row, length in enumerate(batch.lengths[0].tolist()):
        frames, size = config.model.geometry.frames(length), int(batch.tokens[0, row])
        slots, counts = batch.targets.frames[0, row, :size].long(), batch.targets.negatives[0, row].long()
        assert size >= 2 and slots[-1] < frames and not batch.waveform[0, row, length:].any()
        assert torch.equal(slots, batch.time_mask[0, row].nonzero()[:, 0])
        assert (counts[:size, : frames if everywhere else size].sum(1) == negatives).all()
        assert counts.sum() == size * negatives
        assert not counts[torch.arange(size), slots if everywhere else torch.arange(size)].any()


def test_clips_are_padded_and_only_the_long_ones_are_cropped(manifests):
    rows = validation_rows(tiny(data=manifests), (0, 4))
    assert rows["lengths"].tolist() == [15000, 32000, 0, 0]
    assert np.array_equal(rows["waveform"][0, :15000], read(Clip(str(manifests / "valid0.wav"))))
    assert rows["waveform"][1].tobytes() in read(Clip(str(manifests / "valid4.wav"))).tobytes()
    assert not any(array[2:].any() for name, array in rows.items() if name != "layer_gates")


def test_a_validation_row_depends_on_its_index_alone(manifests, tmp_path):
    shutil.copytree(manifests, tmp_path / "copy")
    text = (manifests / "valid.tsv").read_text().replace(str(manifests), str(tmp_path / "copy"))
    (tmp_path / "copy" / "valid.tsv").write_text(text)
    alone = validation_rows(tiny("model.mask_channel_prob=0.6", data=manifests), (4,))
    among = validation_rows(tiny("model.mask_channel_prob=0.6", "common.seed=9", data=tmp_path / "copy"), (0, 1, 4))
    assert alone.pop("layer_gates").all() and alone["channel_mask"][0].any()
    assert all(np.array_equal(alone[name][0], among[name][2]) for name in alone)


def test_same_masks_in_validation_ignore_dummy_rows(manifests):
    free = validation_rows(tiny(data=manifests), (0, 2, 4))["tokens"]
    thinned = validation_rows(tiny("model.require_same_masks=true", data=manifests), (0, 2, 4))["tokens"]
    assert len(set(free[:3])) > 1 and thinned.tolist() == [min(free[:3])] * 3 + [0]


def test_mask_dropout_unmasks_its_share(manifests):
    whole, holed = (validation_rows(tiny(f"model.mask_dropout={p}", data=manifests), (4,)) for p in (0, 0.25))
    assert holed["tokens"][0] == whole["tokens"][0] - round(whole["tokens"][0] / 4)


def test_layerdrop_gates_have_their_rate_and_differ_between_micro_batches(manifests):
    options = ["model.encoder_layers=500", "model.encoder_layerdrop=0.2", "optimization.micro_batches=2"]
    gates = training_batch(tiny(*options, data=manifests), micro_batches=(0, 1)).layer_gates
    assert gates.float().mean() == pytest.approx(0.8, abs=0.04) and not torch.equal(gates[0], gates[1])


def batches(data, updates, *overrides, width=1):
    config = tiny("optimization.micro_batches=2", *overrides, data=data)
    corpus = load_corpus(config, "train")
    plan = BatchSampler(corpus.buckets, 2, config.common.seed)
    return list(Loader.for_training(corpus, targets_of(config), config, plan, Share(width, 0, width), updates))


def test_batches_do_not_depend_on_workers_width_or_the_start(manifests, monkeypatch):
    monkeypatch.setattr(workers, "SHARED_BYTES", 1)  # as the arrays of a large corpus are
    plain = batches(manifests, range(1, 4))
    assert len(plain) == 6 and not same(plain[0], batches(manifests, range(1, 2), "common.seed=2")[0])
    assert all(
        same(*pair) for pair in zip(plain, batches(manifests, range(1, 4), "dataset.num_workers=2"), strict=True)
    )
    (wide,) = batches(manifests, range(3, 4), width=3)
    assert same(map_arrays(lambda array: array[:2], wide), joined(plain[4:]))
    assert not wide.lengths[2].any()


@pytest.mark.parametrize(("hosts", "width", "micro_batches"), [(2, 4, 8), (4, 2, 6), (2, 1, 5), (3, 2, 12)])
def test_each_host_reads_only_its_own_rows_of_the_one_host_batch(hosts, width, micro_batches, manifests, monkeypatch):
    config = tiny(f"optimization.micro_batches={micro_batches}", data=manifests)
    corpus, reads, read = load_corpus(config, "train"), [], dataset.read_crop
    plan = BatchSampler(corpus.buckets, micro_batches, config.common.seed)
    monkeypatch.setattr(dataset, "read_crop", lambda *args: reads.append(1) or read(*args))

    def load(share):
        reads.clear()
        loaded = [
            *Loader.for_training(corpus, targets_of(config), config, plan, share, range(4, 6)),
            *Loader.for_validation(corpus, targets_of(config), config, share),
        ]
        assert len(reads) == sum(int((batch.lengths > 0).sum()) for batch in loaded)
        return loaded

    parts = [load(Share(hosts * width, host * width, width)) for host in range(hosts)]
    for whole, *ours in zip(load(Share(hosts * width, 0, hosts * width)), *parts, strict=True):
        assert same(whole, joined(ours))


def test_a_workers_buffer_is_used_again_but_never_while_a_view_of_it_lives(manifests, monkeypatch):
    config = tiny("dataset.num_workers=1", "optimization.micro_batches=2", data=manifests)
    corpus, opened = load_corpus(config, "train"), []
    plain, kept = batches(manifests, range(1, 9)), None
    passing = Loader.for_training(
        corpus, targets_of(config), config, BatchSampler(corpus.buckets, 2, config.common.seed), Share(), range(1, 9)
    )
    for batch, expected in zip(passing, plain, strict=True):
        kept = batch.waveform[0, 1, 5:].numpy() if kept is None else kept
        assert same(batch, expected)
        opened.append(batch.waveform.data_ptr())
    assert np.array_equal(kept, plain[0].waveform[0, 1, 5:])
    assert opened.count(opened[0]) == 1 and len(set(opened)) <= 5 < len(opened)


def test_a_bad_file_becomes_a_dummy_row_and_is_named_once(tmp_path, capsys):
    write_corpus(tmp_path, train=[32000, 33000, 34000, 35000])
    (tmp_path / "train2.wav").unlink()
    assert [int((batch.lengths == 0).sum()) for batch in batches(tmp_path, range(1, 3))] == [1] * 4
    assert capsys.readouterr().err.count("train2.wav: there is no such file") == 1


@pytest.mark.parametrize(("devices", "cores", "expected"), [(1, 96, 6), (8, 224, 16), (8, 4, 4)])
def test_the_default_workers_follow_the_local_devices(devices, cores, expected, manifests, monkeypatch):
    monkeypatch.setattr(loader, "usable_cores", lambda: cores)
    config = tiny("dataset.num_workers=null", data=manifests)
    corpus = load_corpus(config, "train")
    plan, share = BatchSampler(corpus.buckets, 1, 1), Share(4 * devices, 0, devices)
    assert Loader.for_training(corpus, targets_of(config), config, plan, share, range(1, 100)).workers == expected


def test_a_micro_batchs_remote_clips_are_fetched_at_once(manifests, monkeypatch):
    store = fsspec.filesystem("memory")
    for file in manifests.glob("*.wav"):
        store.pipe_file(f"/at_once/{file.name}", file.read_bytes())
    expected = training_batch(tiny(data=manifests))
    together, read = threading.Barrier(expected.lengths.numel(), timeout=10), dataset.read_crop

    def read_when_all_have_asked(*arguments):
        together.wait()
        return read(*arguments)

    monkeypatch.setattr(dataset, "read_crop", read_when_all_have_asked)
    assert same(training_batch(tiny("task.audio_root=memory://at_once", data=manifests)), expected)
