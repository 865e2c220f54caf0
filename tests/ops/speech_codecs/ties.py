"""How nearly two codes tie where two runs of Mimi disagree, by distances in float64."""

import torch

from tests.ops.speech_codecs.support import plain_tokens

TIE = 1e-4
"""The bound in docs/benchmarks.md: the two codes' distances differ by less than this share."""


def plain_pass(model, samples):
    """transformers' tokens, and for each codebook its `[frames, codes]` distances."""
    distances, split = [], model.quantizer
    quantizers = split.semantic_residual_vector_quantizer, split.acoustic_residual_vector_quantizer
    latents = []
    hooks = [
        each.input_proj.register_forward_hook(lambda _, __, output: latents.append(output[0].T))
        for each in quantizers
    ]
    tokens = plain_tokens(model, samples)
    for hook, quantizer, latent in zip(hooks, quantizers, latents, strict=True):
        hook.remove()
        residual = latent.double()
        for layer in quantizer.layers:
            codes = layer.codebook.embed.double()
            distances.append(torch.cdist(residual, codes))
            residual = residual - codes[tokens[len(distances) - 1]]
    return tokens, torch.stack(distances)


def gaps(tokens, expected, distances):
    """For each frame that differs, the relative gap between the two codes where it first does.

    Later codebooks encode what that code left over, so they may differ by any amount. Codebook 0
    has a quantizer of its own, and is judged apart.
    """
    assert tokens.shape == expected.shape
    ours, theirs = (distances.gather(2, each[..., None])[..., 0] for each in (tokens, expected))
    differs = tokens != expected
    differs[1:] &= differs[1:].cumsum(0) == 1
    return ((ours - theirs).abs() / theirs)[differs]
