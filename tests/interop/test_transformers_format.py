import pytest
import torch
from transformers import AutoFeatureExtractor, Wav2Vec2ForPreTraining

from speechpt.backend.choose import open_backend
from speechpt.checkpoint.run_folder import open_checkpoint
from speechpt.losses.contrastive import ContrastiveCriterion
from speechpt.train.pretraining import build_model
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
    size, mask = int(batch.sample_size), batch.time_mask[0]
    slots = batch.slots[0, 0, :size].long()
    negatives = torch.zeros(*mask.shape, config.model.num_negatives, dtype=torch.long)
    negatives[0, slots] = torch.stack(
        [slots.repeat_interleave(row[:size].long()) for row in batch.negatives[0, 0, :size]]
    )
    with torch.no_grad():
        unmasked = theirs.wav2vec2(batch.waveform[0]).last_hidden_state
        output = theirs(batch.waveform[0], mask_time_indices=mask, sampled_negative_indices=negatives)
    ours = model(batch)
    assert_close(model.encoder(batch.waveform[0], batch.lengths[0]).context, unmasked)
    assert_close(ours.context[0, :size], output.projected_states[mask])
    assert_close(ours.candidates[0, :size], output.projected_quantized_states[mask])
    assert_close(ContrastiveCriterion(config)(ours, batch)["loss_0"], output.contrastive_loss)

    reopened = open_checkpoint(tmp_path)
    assert (reopened.folder.on_disk, reopened.config, reopened.progress.update) == (folder, config, 3)
    assert all(map(torch.equal, build_model(config, open_backend("cpu"), reopened).parameters(), model.parameters()))
