"""The transformers side of `against_transformers.py`, in a process of its own: `python peer.py JOB.pickle`.

It has fused attention and a fused optimizer. Its audio, masks and negatives are on the device before the first update.
Like speechpt, it prints a line after every few updates.
"""

import pickle
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
import torch
import transformers
from transformers.models.wav2vec2.modeling_wav2vec2 import _compute_mask_indices, _sample_negative_indices


def micro_batch(model: torch.nn.Module, clips: list[tuple[str, int, list[int]]]) -> dict[str, torch.Tensor]:
    """`clips` has each one's file, samples and labels."""
    config, pad = model.config, torch.nn.utils.rnn.pad_sequence
    waves = [torch.from_numpy(soundfile.read(file, samples, dtype="float32")[0]) for file, samples, _ in clips]
    inputs = {"input_values": pad(waves, batch_first=True)}
    if config.model_type == "wav2vec2-bert":
        extractor = transformers.SeamlessM4TFeatureExtractor()
        inputs = dict(extractor([x.numpy() for x in waves], sampling_rate=16000, return_tensors="pt"))
    elif config.feat_extract_norm == "layer" and len({len(wave) for wave in waves}) > 1:  # Base takes no mask
        inputs["attention_mask"] = pad([torch.ones(len(wave), dtype=torch.long) for wave in waves], batch_first=True)
    if hasattr(model, "lm_head"):
        return inputs | {"labels": pad([torch.tensor(ids) for *_, ids in clips], batch_first=True, padding_value=-100)}
    shape = len(waves), int(model._get_feat_extract_output_lengths(inputs["input_values"].shape[1]))
    mask = _compute_mask_indices(shape, config.mask_time_prob, config.mask_time_length, min_masks=2)
    negatives = _sample_negative_indices(shape, config.num_negatives, mask).astype(np.int64)
    return inputs | {"mask_time_indices": torch.from_numpy(mask), "sampled_negative_indices": torch.tensor(negatives)}


def train(job: dict) -> None:
    device, rows, dtype = job["device"], job["rows"], getattr(torch, job["dtype"])
    torch.manual_seed(0)
    np.random.seed(0)
    kind = transformers.AutoModelForCTC if job["labelled"] else transformers.AutoModelForPreTraining
    config = transformers.AutoConfig.for_model(**job["settings"])
    with torch.device(device):  # the time of an update does not depend on the weights
        model = kind.from_config(config, attn_implementation="sdpa").train()
    if job["labelled"] and config.model_type == "wav2vec2":
        model.freeze_feature_encoder()
    if job["compile"]:  # its LayerDrop would break a graph of the whole model at each layer
        for part in (model.wav2vec2.feature_extractor, *model.wav2vec2.encoder.layers):
            part.compile()
    trained = [x for x in model.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-5, weight_decay=job["weight_decay"], fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    updates = [
        [
            {name: x.to(device) for name, x in micro_batch(model, clips[first : first + rows]).items()}
            for first in range(0, len(clips), rows)
        ]
        for clips in job["updates"]
    ]
    for number, update in enumerate(updates, 1):
        for inputs in update:
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                loss = model(**inputs).loss
            scaler.scale(loss).backward()
        if job["clip_norm"]:
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(trained, job["clip_norm"])
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if number % job["interval"] == 0:
            torch.get_device_module(device).synchronize()
            print(f"train {number} | {torch.cuda.max_memory_allocated()}", flush=True)


if __name__ == "__main__":
    with suppress(torch.OutOfMemoryError):  # it then prints too few lines
        train(pickle.loads(Path(sys.argv[1]).read_bytes()))
