"""The arithmetic of one clip's forward and backward pass, for the log's `mfu`."""

from speechpt.config.encoder import EncoderConfig


def encoder_flops(model: EncoderConfig, samples: int, frozen: bool = False) -> float:
    """Count two for each multiply-add in the matmuls and convolutions, and twice that again for the gradients."""
    convolutions, frames = convolution_products(model, samples)
    projection = model.feature_dim * model.encoder_embed_dim if model.has_projection else 0
    rest = frames * projection + position_products(model, frames) + layer_products(model, frames)
    if frozen:
        return 2.0 * (rest + convolutions)
    return 6.0 * rest + (6.0 if model.feature_grad_mult > 0 else 2.0) * convolutions


def convolution_products(model: EncoderConfig, samples: int) -> tuple[int, int]:
    """Return the feature encoder's multiply-adds, and its frames."""
    products = 0
    frames, channels = samples, 1
    for layer in model.conv_layers:
        frames = max(0, (frames - layer.kernel) // layer.stride + 1)
        products += frames * channels * layer.kernel * layer.channels
        channels = layer.channels
    return products, frames


def position_products(model: EncoderConfig, frames: int) -> int:
    width = model.encoder_embed_dim
    if model.is_conformer:
        return (
            frames
            * width
            * model.encoder_layers
            * (model.depthwise_kernel + model.relative_left + model.relative_right)
        )
    return frames * width * (width // model.conv_pos_groups) * model.position_kernel * model.pos_conv_depth


def layer_products(model: EncoderConfig, frames: int) -> int:
    width, inner = model.encoder_embed_dim, model.encoder_ffn_embed_dim
    layer = 4 * width + 2 * inner + 2 * frames + (3 * width + 2 * inner) * model.is_conformer
    adapter = (8 * width + inner + frames // 2) * model.output_adapter  # which has half the frames
    return frames * (model.encoder_layers * layer + adapter) * width
