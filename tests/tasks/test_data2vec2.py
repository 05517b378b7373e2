"""data2vec 2.0 against the original code's values, and through every command."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import speechpt
from speechpt import convert, evaluate, finetune, pretrain
from speechpt.audio.reading import normalized
from speechpt.backend.choose import open_backend
from speechpt.checkpoint.open import open_pretrained
from speechpt.config.load import load_config
from speechpt.data.batch import Batch, map_arrays
from speechpt.interop.fairseq import _table_name
from speechpt.interop.fairseq_data2vec2 import respelled
from speechpt.interop.families import DATA2VEC2
from speechpt.interop.tensor_files import Stored
from speechpt.tasks import data2vec2, make_task
from speechpt.tasks.data2vec2 import Clones, Data2Vec2Model
from tests.kernels.test_bf16 import Arithmetic
from tests.support import (
    CPU,
    DEVICES,
    TPU_KERNELS,
    arguments,
    assert_all_close,
    assert_close,
    finetuning,
    read_log,
    statistics_and_gradients,
    training_batch,
    tuned,
    voice,
    with_kernels,
)

TINY = ["--config", "data2vec2_tiny"]
GOLDEN = """conv_feature_layers=[(16,10,5)]+[(16,3,2)]*4+[(16,2,2)]*2 encoder_layers=3 encoder_embed_dim=36
encoder_ffn_embed_dim=72 encoder_attention_heads=6 conv_pos=15 pos_conv_depth=3 conv_pos_groups=4 clone_batch=3
average_top_k_layers=2 decoder_layers=3 decoder_dim=20 decoder_groups=4 ema_decay=0.95 ema_end_decay=0.99
ema_anneal_end_step=80 encoder_layerdrop=0"""


def named(golden, prefix, as_prefix=""):
    """The golden tensors under a prefix, by our names."""
    stored = {
        as_prefix + _table_name(name.removeprefix(prefix)): Stored.of(torch.from_numpy(golden[name]))
        for name in golden.files
        if name.startswith(prefix)
    }
    return {DATA2VEC2.rename(name, "fairseq", "ours"): x.read() for name, x in respelled(stored, 0, 6).items()}


def golden_batch(golden, junk):
    """With `junk`, there are 13 more frames of noise, spare slots that name masked frames, and a dummy row."""
    mask = torch.from_numpy(golden["mask"])
    rows, samples, frames, slots = (3, 16400 + 13 * 320, 64, 32) if junk else (2, 16400, 51, 26)
    waveform = torch.randn(rows, samples, generator=torch.Generator().manual_seed(0)) * 9
    waveform[:2, :16400] = torch.from_numpy(golden["waveform"])
    kept = torch.arange(slots, dtype=torch.int32).repeat(rows, 3, 1)
    kept[:2, :, :26] = (~mask).nonzero()[:, 2].reshape(2, 3, 26)
    noise = torch.ones(rows, 3, frames, 36)
    noise[:2, :, :51][mask] = torch.from_numpy(golden["decoder_noise"]).flatten(0, 2)
    real = (torch.arange(rows) < 2).int()
    unused = torch.zeros(rows, 1, dtype=torch.bool)
    clones = Clones(kept, 26 * real, torch.zeros(rows, 3, dtype=torch.int32))
    batch = Batch(waveform, 16400 * real, unused, unused, unused[0], real, real, real, clones)
    return map_arrays(lambda x: x[None], batch), noise.flatten(0, 1)


@pytest.mark.parametrize("junk", [False, True], ids=["exact", "padded"])
@pytest.mark.parametrize("device", DEVICES)
def test_everything_equals_the_original_codes_values(device, junk, reference_data, monkeypatch):
    golden = np.load(reference_data / "data2vec2" / "data2vec2.npz")
    task = make_task(load_config("data2vec2_base", [f"model.{setting}" for setting in GOLDEN.split()]))
    backend = open_backend(device)
    model = tuned(task.build_model(), backend)
    model.load_state_dict(named(golden, "param/") | named(golden, "teacher/", "_ema."))
    model.to(backend.device)
    batch, noise = golden_batch(golden, junk)
    monkeypatch.setattr(data2vec2, "mask_noise", lambda *_: noise.to(backend.device))

    predictions = model(map_arrays(lambda x: x.to(backend.device), batch))
    sums = task.statistics_of(predictions)
    sums["loss"].backward()
    backend.launch()
    features, targets, predicted, masked, output, _ = (x.detach().cpu() for x in predictions)
    assert_close(features[:2, :51], golden["features"])
    assert_close(targets[:2, :51], golden["targets"])
    assert_close(output[:6, :26].unflatten(0, (2, 3)), golden["encoder_output"])
    assert_close(predicted[masked].reshape(2, 3, 25, 36), golden["predictions"])
    assert_close(sums["loss"], golden["loss"])
    assert float(sums["sample_size"]) == golden["sample_size"]
    report = task.report({name: x.detach().cpu() for name, x in sums.items()})
    assert [report[key] for key in ("target_var", "pred_var")] == pytest.approx(
        [float(golden[key]) for key in ("target_var", "pred_var")], rel=1e-4
    )
    gradients = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    assert_all_close(gradients, named(golden, "grad/"))

    schedule = task.schedule(int(golden["num_updates"]) - 1)
    assert schedule["ema_decay"] == pytest.approx(float(golden["ema_decay"]))
    scalars = {name: torch.tensor([value]).to(backend.device) for name, value in schedule.items()}
    before, expected = named(golden, "teacher/", "_ema."), named(golden, "teacher_after/", "_ema.")
    for applied, teacher in ((False, before), (True, expected)):
        with torch.no_grad():
            task.after_update(model, scalars, torch.tensor(applied).to(backend.device))
        backend.launch()
        assert_all_close({name: model.get_parameter(name) for name in teacher}, teacher, 1e-6)


@pytest.mark.parametrize(
    ("recipe", "counts"),
    [("base", (93_783_308, 88_561_932, 619_776)), ("large", (315_184_144, 308_542_480, 1_908_736))],
)
def test_the_recipes_have_the_published_sizes(recipe, counts):
    with torch.device("meta"):
        model = Data2Vec2Model(load_config(f"data2vec2_{recipe}").model)
    encoder, teacher, decoder = (
        sum(x.numel() for x in y.parameters()) for y in (model.encoder, model.teacher, model.decoder)
    )
    assert (encoder + decoder, teacher, decoder) == counts


@pytest.mark.parametrize("prenet", [0, 2])
def test_fairseqs_file_opens_in_both_layouts_and_only_our_module_opens_it_in_transformers(prenet, reference_data):
    golden = np.load(reference_data / "data2vec2" / "data2vec2.npz")
    content = torch.load(reference_data / "data2vec2" / "data2vec2.pt")
    settings = content["cfg"]["model"]
    settings["depth"], settings["modalities"]["audio"]["prenet_depth"] = 3 - prenet, prenet
    for state in (content["model"], content["model"]["_ema"]):
        for name in sorted(name for name in state if name.startswith("blocks.")):
            _, layer, rest = name.split(".", 2)
            early = f"modality_encoders.AUDIO.context_encoder.blocks.{layer}"
            state[f"{early if int(layer) < prenet else f'blocks.{int(layer) - prenet}'}.{rest}"] = state.pop(name)
    torch.save(content, "model.pt")
    assert_close(
        open_pretrained("model.pt").tensors["teacher.norm.weight"].read(),
        named(golden, "teacher/", "_ema.")["teacher.norm.weight"],
        0,
    )
    assert convert.main(["model.pt", "converted"]) == 0

    waveform = torch.from_numpy(golden["waveform"])
    with torch.no_grad():
        for source in ("model.pt", "converted"):
            encoded = speechpt.load(source, "cpu").module(waveform, torch.tensor([16400] * 2))
            assert_close(encoded.context, golden["eval_output"])
        theirs, info = transformers.AutoModel.from_pretrained(
            "converted", trust_remote_code=True, output_loading_info=True
        )
        assert not any(info.values())
        assert_close(theirs(waveform).last_hidden_state, golden["eval_output"])
    for stock in (transformers.Data2VecAudioModel, transformers.Wav2Vec2Model):
        with pytest.raises(Exception, match="trust_remote_code"):
            stock.from_pretrained("converted")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tpus_rounding_moves_the_loss_and_the_gradient_little(dtype, manifests):
    """The bounds, 0.5% and 5%, were chosen before the first measurement."""
    sizes = "encoder_layers=2 average_top_k_layers=2 clone_batch=2 conv_pos=25"
    batching = [
        f"task.data={manifests}",
        "dataset.batch_size=2",
        "task.max_sample_size=24000",
        "task.min_sample_size=0",
    ]
    config = load_config("data2vec2_base", [*batching, *(f"model.{size}" for size in sizes.split())])
    batch, results = training_batch(config), []
    for tpu in (False, True):
        torch.manual_seed(0)
        model = with_kernels(Data2Vec2Model(config.model), TPU_KERNELS, dtype if tpu else torch.float32)
        with Arithmetic(tpu):
            statistics, gradients = statistics_and_gradients(model, config, batch)
        results.append((statistics["loss"], torch.cat([gradient.flatten() for gradient in gradients.values()])))
    (exact_loss, exact_gradient), (loss, gradient) = results
    assert not torch.equal(gradient, exact_gradient)
    assert_close(loss, exact_loss, 0.005)
    assert_close(gradient, exact_gradient, 0.05)


@pytest.mark.parametrize("alibi", [True, False])
def test_a_run_is_evaluated_continued_and_fine_tuned(alibi, labelled, capsys):
    assert pretrain.main(arguments(labelled, "run", *TINY, *CPU, f"model.alibi={alibi}", updates=3)) == 0
    line = read_log("run", "valid")[-1]
    assert line["effective_rank"] > 1 and not list(Path("run").glob("*best*"))
    assert evaluate.main(["run", "--data", str(labelled), "--json", *CPU]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == pytest.approx(line["loss"], rel=1e-5)

    assert pretrain.main(arguments(labelled, "more", *TINY, *CPU, "checkpoint.finetune_from_model=run", updates=1)) == 0
    baseline = read_log("more", "valid")[0]
    assert (baseline["num_updates"], baseline["loss"]) == (0, pytest.approx(line["loss"], rel=1e-5))

    assert finetune.main(finetuning(labelled, "run", "tuned", *CPU)) == 0
    theirs = transformers.AutoModelForCTC.from_pretrained("tuned/checkpoint_4", trust_remote_code=alibi)
    assert (type(theirs) is transformers.Data2VecAudioForCTC) != alibi
    wave = voice(20000)
    expected = theirs(torch.from_numpy(normalized(wave))[None]).logits[0]
    assert_close(speechpt.load("tuned/checkpoint_4", "cpu").logits(wave), expected)

    again = arguments(labelled, "again", *TINY, *CPU, "checkpoint.finetune_from_model=tuned", updates=1)
    assert pretrain.main(again) == 0
    assert Path("again/trained_on.npy").read_bytes() == Path("tuned/trained_on.npy").read_bytes()


def test_the_teacher_moves_once_for_each_update_whatever_the_accumulation(manifests):
    options = [*TINY, *CPU, "optimization.micro_batches=3", "checkpoint.save_interval_updates=1"]
    assert pretrain.main(arguments(manifests, "run", *options, updates=2)) == 0
    first, second = (open_pretrained(f"run/checkpoint_{n}").tensors for n in (1, 2))
    name = "layers.0.fc1.weight"
    before, after = first[f"teacher.{name}"].read(), second[f"teacher.{name}"].read()
    student = second[f"encoder.transformer.{name}"].read()
    assert_close(after - before, (1 - (0.9 + 0.09 * 2 / 10)) * (student - before), 1e-3)
    assert not any("teacher" in name for name in load_file("run/checkpoint_2/model.safetensors"))


def test_a_collapse_is_said_in_words():
    task = make_task(load_config("data2vec2_base"))
    line = {"num_updates": 6000, "target_var": 0.8, "pred_var": 0.3}
    assert not task.defect(line) and not task.defect(line | {"num_updates": 10, "pred_var": 0.001})
    assert "collapsed: pred_var" in task.defect(line | {"pred_var": 0.001})
    assert "the teacher gives" in task.defect(line | {"target_var": 0.01})


def test_fairseqs_yaml_is_refused_with_our_configs():
    Path("theirs.yaml").write_text(
        "model:\n  _name: data2vec_multi\n  modalities:\n    audio:\n      prenet_depth: 0\n"
    )
    with pytest.raises(speechpt.UserError, match="data2vec2_base"):
        load_config("theirs.yaml")
