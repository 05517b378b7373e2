import pytest

from speechpt.config import fairseq
from speechpt.config.load import all_keys, load_config, read_request
from speechpt.errors import UserError
from tests.support import tiny


@pytest.fixture
def theirs(reference_data):
    return lambda name, *overrides: load_config(reference_data / "fairseq" / "configs" / name, overrides)


def test_base_is_fairseqs_base(theirs, capsys):
    loaded, ours = theirs("wav2vec2_base_librispeech.yaml"), load_config("base")
    loaded.checkpoint = ours.checkpoint
    ours.dataset.num_workers = 6  # our default follows the devices
    assert loaded == ours
    notice, unset = capsys.readouterr().err.splitlines()
    assert "task.data is ???" in unset
    assert "no effect" in notice and "distributed_training.ddp_backend" in notice


def test_the_tpu_recipe(theirs):
    config, large = theirs("wav2vec2_large_librivox_tpu.yaml"), load_config("large")
    assert (config.model, config.criterion, config.optimizer) == (large.model, large.criterion, large.optimizer)
    assert (config.common.tpu, config.optimization.micro_batches, config.task.num_batch_buckets) == (True, 8, 3)


@pytest.mark.parametrize(
    ("name", "micro_batches", "layerdrop"), [("base_10h", 8, 0.05), ("base_960h", 8, 0.1), ("vox_10m", 20, 0.1)]
)
def test_finetuning_recipes_load_but_do_not_pretrain(reference_data, name, micro_batches, layerdrop):
    file = reference_data / "fairseq" / "configs" / name
    config = load_config(file)
    assert (config.optimization.micro_batches, config.model.encoder_layerdrop) == (micro_batches, layerdrop)
    with pytest.raises(UserError, match="fine-tuning recipe"):
        read_request(file).draft()


def test_conformer_is_refused_by_name(theirs):
    with pytest.raises(UserError, match=r"line \d+: model.layer_type=conformer asks for Conformer"):
        theirs("wav2vec2_conformer_base_librispeech.yaml")


@pytest.mark.parametrize(
    ("overrides", "micro_batches"),
    [
        (["+optimization.update_freq=[2]"], 128),
        (["distributed_training.distributed_world_size=8", "+optimization.update_freq='[4]'"], 32),
        (["optimization.micro_batches=3", "optimization.update_freq=[2]"], 3),
    ],
)
def test_world_size_times_update_freq(overrides, micro_batches, tmp_path):
    (tmp_path / "mine.yaml").write_text("distributed_training:\n  distributed_world_size: 64\n")
    assert load_config("mine.yaml", overrides).optimization.micro_batches == micro_batches


@pytest.mark.parametrize(
    ("overrides", "precision"),
    [
        (["common.fp16=true"], "auto"),
        (["common.fp16=false"], "fp32"),
        (["common.bf16=true", "common.fp16=false"], "bf16"),
        (["common.precision=bf16", "common.fp16=false"], "bf16"),
    ],
)
def test_precision_flags(overrides, precision):
    assert tiny(*overrides).common.precision == precision


def test_an_override_turns_a_files_precision_flag_off(tmp_path):
    (tmp_path / "mine.yaml").write_text("common:\n  bf16: true\n")
    assert load_config("mine.yaml", ["common.bf16=false"]).common.precision == "fp32"


def test_the_table_hides_none_of_our_keys():
    assert not fairseq.KEYS & all_keys().keys()
