"""Coqui's settings by name, so that a recipe is checked and completed without importing Coqui."""

from typing import Annotated, Any, Literal

import msgspec

from voxrecipe.runner.api import Fraction, NonNegativeFloat, Params, PositiveInt, param

_Sizes = Annotated[list[PositiveInt], msgspec.Meta(min_length=1)]

MODEL_ARGS: dict[str, Any] = {
    "spec_segment_size": PositiveInt,
    "hidden_channels": PositiveInt,
    "hidden_channels_ffn_text_encoder": PositiveInt,
    "num_heads_text_encoder": PositiveInt,
    "num_layers_text_encoder": PositiveInt,
    "kernel_size_text_encoder": PositiveInt,
    "dropout_p_text_encoder": Fraction,
    "dropout_p_duration_predictor": Fraction,
    "kernel_size_posterior_encoder": PositiveInt,
    "dilation_rate_posterior_encoder": PositiveInt,
    "num_layers_posterior_encoder": PositiveInt,
    "kernel_size_flow": PositiveInt,
    "dilation_rate_flow": PositiveInt,
    "num_layers_flow": PositiveInt,
    "resblock_type_decoder": Literal["1", "2"],
    "resblock_dilation_sizes_decoder": list[_Sizes],
    "resblock_kernel_sizes_decoder": _Sizes,
    "upsample_rates_decoder": _Sizes,
    "upsample_kernel_sizes_decoder": _Sizes,
    "upsample_initial_channel_decoder": PositiveInt,
    "speaker_embedding_channels": PositiveInt,
    "max_inference_len": PositiveInt,
    "periods_multi_period_discriminator": list[PositiveInt],
    "noise_scale": NonNegativeFloat,
    "noise_scale_dp": NonNegativeFloat,
    "inference_noise_scale": NonNegativeFloat,
    "inference_noise_scale_dp": NonNegativeFloat,
    "length_scale": NonNegativeFloat,
    "use_sdp": bool,
    "use_spectral_norm_disriminator": bool,
    "use_speaker_embedding": bool,
    "detach_dp_input": bool,
    "condition_dp_on_speaker": bool,
    "freeze_encoder": bool,
    "freeze_DP": bool,
    "freeze_PE": bool,
    "freeze_flow_decoder": bool,
    "freeze_waveform_decoder": bool,
    "reinit_DP": bool,
    "reinit_text_encoder": bool,
}
AUDIO: dict[str, Any] = {
    "sample_rate": PositiveInt,
    "fft_size": PositiveInt,
    "win_length": PositiveInt,
    "hop_length": PositiveInt,
    "num_mels": PositiveInt,
    "mel_fmin": NonNegativeFloat,
    "mel_fmax": NonNegativeFloat,
}
CONFIG: dict[str, Any] = {
    "kl_loss_alpha": NonNegativeFloat,
    "disc_loss_alpha": NonNegativeFloat,
    "gen_loss_alpha": NonNegativeFloat,
    "feat_loss_alpha": NonNegativeFloat,
    "mel_loss_alpha": NonNegativeFloat,
    "dur_loss_alpha": NonNegativeFloat,
    "add_blank": bool,
    "use_phonemes": bool,
    "text_cleaner": str,
    "phonemizer": str,
    "phoneme_language": str,
}
IGNORED = ("noise_scale", "noise_scale_dp")
"""Coqui stores these and never reads them."""
SPEAKING_ONLY = {
    *IGNORED,
    "inference_noise_scale",
    "inference_noise_scale_dp",
    "length_scale",
    "max_inference_len",
}
"""Settings that play no part in training, and so may change without restarting it."""

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "medium": {
        "resblock_type_decoder": "2",
        "resblock_kernel_sizes_decoder": [3, 5, 7],
        "resblock_dilation_sizes_decoder": [[1, 2], [2, 6], [3, 12]],
        "upsample_rates_decoder": [8, 8, 4],
        "upsample_kernel_sizes_decoder": [16, 16, 8],
        "upsample_initial_channel_decoder": 256,
    },
    "tiny": {
        "hidden_channels": 16,
        "hidden_channels_ffn_text_encoder": 32,
        "num_layers_text_encoder": 1,
        "num_layers_posterior_encoder": 1,
        "num_layers_flow": 1,
        "upsample_initial_channel_decoder": 32,
        "periods_multi_period_discriminator": [],
        "spec_segment_size": 8,
    },
}

ONNX_LR = 0.0001
"""The highest rate at which a voice from an ONNX file is known to keep its words."""
FROM_ONNX: dict[str, Any] = {
    "freeze_encoder": True,
    "freeze_DP": True,
    "dropout_p_text_encoder": 0.0,
    "spec_segment_size": 64,
    "inference_noise_scale": 0.5,
}
"""The defaults for tuning a bare ONNX. What holds the words and their timing stays as it is."""

_PRESET = param(
    "`default` is Coqui's model, of 83 M parameters. `medium` has Piper's smaller decoder, and "
    "speaks several times as fast. `tiny` is for trying a recipe."
)
_IGNORED = param("Has no effect. Set the one whose name starts with `inference_`.")
_OWNERS = {"VitsArgs": MODEL_ARGS, "BaseAudioConfig": AUDIO, "VitsConfig": CONFIG}

VitsModel: Any = msgspec.defstruct(
    "VitsModel",
    [
        ("preset", Annotated[Literal["default", "medium", "tiny"] | None, _PRESET], None),
        *(
            (
                name,
                Annotated[
                    kind | None, _IGNORED if name in IGNORED else param(f"As in Coqui's `{owner}`.")
                ],
                None,
            )
            for owner, settings in _OWNERS.items()
            for name, kind in settings.items()
        ),
    ],
    bases=(Params,),
    module=__name__,
    kw_only=True,
    frozen=True,
    omit_defaults=True,
)
