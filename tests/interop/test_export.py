from pathlib import Path

import pytest
import torch
from markdown_it import MarkdownIt
from transformers import AutoFeatureExtractor, Wav2Vec2Config, Wav2Vec2ForPreTraining

from speechpt import convert
from speechpt.backend.choose import open_backend
from speechpt.checkpoint.run_folder import open_checkpoint
from speechpt.tasks.wav2vec2 import Wav2Vec2Task
from speechpt.train.step import build_model
from speechpt.train.task import Start
from tests.support import LARGE_STYLE, assert_close, model_for, save, tiny, training_batch

MODELS = {
    "base": [],
    "large": LARGE_STYLE,
    "group_norm_first": ["model.layer_norm_first=true", "model.conv_bias=true", "model.activation_fn=relu"],
    "layer_norm_after": ["model.extractor_mode=layer_norm", "model.conv_pos=5", "model.activation_fn=gelu_accurate"],
    "no_projection": [
        "model.encoder_embed_dim=16",
        "model.latent_dim=12",
        "model.latent_groups=3",
        "model.activation_fn=tanh",
    ],
    "own_stack": ["model.conv_feature_layers=[(8, 9, 4), (12, 8, 8), (6, 3, 10)]", "model.activation_fn=linear"],
}


@pytest.mark.parametrize("name", MODELS)
def test_transformers_opens_a_checkpoint_whole_and_gives_our_output(name, manifests, tmp_path):
    config = tiny(
        *MODELS[name], "model.encoder_layers=2", "dataset.batch_size=1", "task.max_sample_size=14000", data=manifests
    )
    model = model_for(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    folder = save(tmp_path, 3, config, model)

    theirs, info = Wav2Vec2ForPreTraining.from_pretrained(folder, output_loading_info=True)
    assert not any(info.values()), info
    assert AutoFeatureExtractor.from_pretrained(folder).do_normalize == config.task.normalize

    batch = training_batch(config)
    size, mask = int(batch.tokens), batch.time_mask[0]
    slots = batch.targets.frames[0, 0, :size].long()
    negatives = torch.zeros(*mask.shape, config.model.num_negatives, dtype=torch.long)
    negatives[0, slots] = torch.stack(
        [slots.repeat_interleave(row[:size].long()) for row in batch.targets.negatives[0, 0, :size]]
    )
    with torch.no_grad():
        unmasked = theirs.wav2vec2(batch.waveform[0]).last_hidden_state
        output = theirs(batch.waveform[0], mask_time_indices=mask, sampled_negative_indices=negatives)
    ours = model(batch)
    assert_close(model.encoder(batch.waveform[0], batch.lengths[0]).context, unmasked)
    assert_close(ours.context[0, :size], output.projected_states[mask])
    assert_close(ours.candidates[0, :size], output.projected_quantized_states[mask])
    assert_close(Wav2Vec2Task(config).statistics_of(ours, batch)["loss_0"], output.contrastive_loss)

    reopened = open_checkpoint(tmp_path)
    assert (reopened.folder.on_disk, reopened.config, reopened.progress.update) == (folder, config, 3)
    loaded = build_model(Wav2Vec2Task(config, Start(reopened)), open_backend("cpu"))
    assert all(map(torch.equal, loaded.parameters(), model.parameters()))


def test_our_model_gets_settings_that_suit_fine_tuning(origin):
    assert convert.main([str(origin), "shared"]) == 0
    ours, usual = Wav2Vec2Config.from_pretrained("shared"), Wav2Vec2Config()
    for key in ("mask_time_prob", "mask_feature_prob", "layerdrop", "hidden_dropout", "attention_dropout"):
        assert getattr(ours, key) == getattr(usual, key)


def test_a_name_with_markdown_stays_text_in_the_card(origin):
    name = "a`b\n# [link](x) <img>"
    assert convert.main([str(origin), name]) == 0
    card = Path(name, "README.md").read_text().split("---\n", 2)[2]
    title = MarkdownIt().render(card).partition("\n")[0]
    assert title == "<h1><code>a`b # [link](x) &lt;img&gt;</code></h1>"
