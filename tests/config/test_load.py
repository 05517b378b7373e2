import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from speechpt.config.geometry import Geometry, parse_conv_layers
from speechpt.config.load import SHIPPED, build_config, load_config, to_yaml
from speechpt.config.schema import Config, flatten
from speechpt.errors import UserError
from tests.support import tiny

NAMES = sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def from_text(tmp_path, text, *overrides, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    return load_config("mine.yaml", overrides)


@pytest.mark.parametrize("name", NAMES)
def test_shipped_configs_hold_only_differences_and_survive_printing(name, tmp_path):
    defaults = flatten(build_config({"model._name": load_config(name).model._name})) | {"model._name": "wav2vec2"}
    for section, keys in yaml.safe_load((SHIPPED / f"{name}.yaml").read_text()).items():
        assert section == "large_style" or all(value != defaults[f"{section}.{key}"] for key, value in keys.items())
    config = load_config(name)
    assert config.checkpoint.save_dir == f"runs/pretrain_{name}"
    assert from_text(tmp_path, to_yaml(config)) == config == build_config(flatten(config))


@pytest.mark.parametrize(
    ("override", "value"),
    [
        ("optimization.lr=[0.003]", 0.003),
        ("+optimization.lr=3e-4", 3e-4),
        ("++optimization.max_update=1e5", 100_000),
        ("dataset.max_tokens=1_400_000", 1_400_000),
        ("optimizer.adam_betas='(0.8, 0.9)'", [0.8, 0.9]),
        ("criterion.loss_weights=[0.5]", [0.5, 0.5]),
        ("task.normalize=True", True),
        ("dataset.batch_size=null", None),
        ("task.data=???", "data_manifests"),
        ("lr_scheduler.warmup_updates=1000000", 1_000_000),
    ],
)
def test_override_spellings(override, value):
    assert flatten(tiny(override))[override.lstrip("+").partition("=")[0]] == value


@pytest.mark.parametrize(
    "text", ["1e3", "010", "no", "a=b", "[x]", "a: b #c", "${oc.env:HOME}", "a\\${b", "\\\\${", "語"]
)
def test_text_stays_text(text, tmp_path):
    config = tiny(f"task.data={text}")
    assert config.task.data == text
    assert from_text(tmp_path, to_yaml(config)).task.data == text


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.dropuot=0.1", "Did you mean model.dropout?"),
        ("max_update=3", "Did you mean optimization.max_update?"),
        ("task.max_tokens=3", "Did you mean dataset.max_tokens?"),
        ("model.mask_prob=65", "model.mask_prob=65 is not valid: it must be a probability"),
        ("model.dropout=-0.1", "probability"),
        ("optimization.lr=nan", "optimization.lr=nan"),
        ("optimization.lr=[0.1,0.2]", "one number"),
        ("optimization.max_update=1.5", "whole number"),
        ("optimization.max_update=", "needs a plain value"),
        ("task.normalize=maybe", "true or false"),
        ("common.precision=fp8", "one of auto, bf16, fp16, fp32"),
        ("model.latent_temp=[2,0.5]", "[start, floor, decay]"),
        ("model.encoder_attention_heads=5", "not a multiple of model.encoder_attention_heads=5"),
        ("model.final_dim=15", "model.final_dim=15 is not a multiple of model.latent_groups"),
        ("model.conv_feature_layers=open('x','w')", "model.conv_feature_layers"),
        ("dataset.max_tokens=100", "less than one row"),
        ("task.max_sample_size=10", "at least 4240"),
        ("model.cross_sample_negatives=10", "negatives from other utterances"),
        ("model.quantize_targets=false", "model.quantize_targets=false asks for"),
        ("tiny", "section.key=value"),
    ],
)
def test_bad_overrides_are_named(override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        tiny(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  dropout: 0.1\n  dropout: 0.2\n", "line 3: model.dropout is set twice"),
        ("model:\n\tdropout: 0.1\n", "line 2"),
        ("model:\n  dropout: 0,1\n", "line 2: model.dropout=0,1"),
        ("model:\n  dropout:0.1\n", "line 2: expected `key: value`"),
        ("task:\n  data:\n    root: x\n", "line 2: task.data"),
        ("\nmodle:\n  dropout: 0.1\n", "line 3: there is no key modle.dropout. Did you mean model.dropout?"),
        ("- a\n", "line 1"),
        ("# nothing\n", "mine.yaml sets no key"),
        ("[" * 5000, "mine.yaml"),
    ],
    ids=range(9),
)
def test_bad_files_name_their_line(text, message, tmp_path):
    with pytest.raises(UserError, match=re.escape(message)):
        from_text(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_saved_on_windows(encoding, tmp_path):
    assert from_text(tmp_path, "model:\r\n  dropout: 0.3\r\n", encoding=encoding).model.dropout == 0.3


def test_a_missing_config_lists_the_shipped_ones():
    with pytest.raises(UserError, match=r"base, continue, continue_long, .*data2vec2_base, .*, large, small, tiny"):
        load_config("bsae")


def test_conv_layers_as_a_yaml_list(tmp_path):
    config = from_text(tmp_path, "model:\n  conv_feature_layers:\n    - [8, 10, 5]\n    - [4, 3, 2]\n")
    assert config.model.conv_layers == ((8, 10, 5), (4, 3, 2))


@pytest.mark.parametrize("spec", ["", "[]", "[(1, 2)]", "[(1, 2, 0)]", "[(1, 2, 3.0)]", "[(1,1,1)] * 10000000000", "x"])
def test_bad_conv_specs(spec):
    with pytest.raises(ValueError, match="must|may|cannot"):  # noqa: RUF043
        parse_conv_layers(spec)


def test_frames_of_the_standard_stack():
    frames = {399: 0, 400: 1, 720: 2, 32_000: 99, 160_000: 499, 250_000: 781, 320_000: 999}
    assert {samples: Config().model.geometry.frames(samples) for samples in frames} == frames


@given(
    st.lists(st.tuples(st.just(1), st.integers(1, 9), st.integers(1, 5)), min_size=1, max_size=5), st.integers(0, 3000)
)
def test_geometry_equals_layer_by_layer_arithmetic(layers, samples):
    length = samples
    for _, kernel, stride in layers:
        length = max(0, (length - kernel) // stride + 1)
    assert Geometry.of(parse_conv_layers(str(layers))).frames(samples) == length


@pytest.mark.parametrize(
    ("text", "message"), [("a: " + "[" * 50_000, "nested over 32"), ("#" * 300_000, "limit")], ids=[0, 1]
)
def test_a_config_past_the_limits_is_refused(text, message, tmp_path):
    (tmp_path / "big.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config("big.yaml")


def test_a_retired_key_still_opens_and_an_unknown_one_does_not(monkeypatch):
    monkeypatch.setattr("speechpt.config.load.RETIRED_KEYS", {"common.gone"})
    stored = flatten(load_config("tiny"))
    assert build_config(stored | {"common.gone": 1}) == load_config("tiny", ["common.gone=1"]) == load_config("tiny")
    with pytest.raises(KeyError):
        build_config(stored | {"common.never": 1})


def test_auto_leaves_compiling_and_side_by_side_to_the_run():
    config = load_config("tiny", ["common.compile=auto", "optimization.side_by_side=auto"])
    assert config.common.compile is config.optimization.side_by_side is None
    with pytest.raises(UserError, match="any of flash,autotune,graphs"):
        load_config("tiny", ["common.cuda_options=flash,fast"])
