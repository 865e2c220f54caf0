"""The shape of a speaker encoder, and how to work it out from tensors and a `config.json`."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

Shape = tuple[int, ...]
Architecture = Literal["qwen3-tts", "speechbrain", "wespeaker"]
Features = Literal["qwen3-tts", "speechbrain", "wespeaker", "3d-speaker", "sherpa-onnx"]

NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
_WESPEAKERS_MFA = 1536
_SWITCHES = ("architecture", "features", "mfa_channels", "global_context", "embedding_norm")


class EcapaConfig(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults are those of the Qwen3-TTS speaker encoder."""

    channels: int = 512
    embedding_dim: int = 1024
    attention_channels: int = 128
    se_channels: int = 128
    res2net_scale: int = 8
    kernel_sizes: tuple[int, ...] = (5, 3, 3, 3, 1)
    """For `blocks.0`, for each Res2Net block, and last for `mfa`. So are the dilations."""
    dilations: tuple[int, ...] = (1, 2, 3, 4, 1)

    sample_rate: int = 24000
    n_mels: int = 128
    n_fft: int = 1024
    win_size: int = 1024
    hop_size: int = 256
    fmin: float = 0.0
    fmax: float = 12000.0

    architecture: Architecture = "qwen3-tts"
    features: Features = "qwen3-tts"
    mfa_channels: int | None = None
    """If null, those of all the blocks together."""
    global_context: bool = True
    """Whether the attention sees the clip's mean and deviation."""
    embedding_norm: bool = False

    def __post_init__(self) -> None:
        for name, value in msgspec.structs.asdict(self).items():
            sizes = value if isinstance(value, tuple) else (value,)
            if name != "fmin" and any(type(size) in (int, float) and size <= 0 for size in sizes):
                raise ValueError(f"{name} must be positive, not {value}")
        if self.has_norms == (self.features == "qwen3-tts"):
            raise ValueError(f"{self.architecture} does not take the features {self.features}")
        if self.channels % self.res2net_scale:
            raise ValueError(
                f"channels must be a multiple of {self.res2net_scale}, not {self.channels}"
            )
        if len(self.kernel_sizes) != len(self.dilations) or self.n_blocks < 1:
            raise ValueError(
                f"kernel sizes {list(self.kernel_sizes)} and dilations {list(self.dilations)} "
                "must be equally many, and at least three"
            )
        if not all(size % 2 for size in self.kernel_sizes):
            raise ValueError(f"kernel sizes must be odd, not {list(self.kernel_sizes)}")

    @classmethod
    def of_width(
        cls, channels: int, embedding_dim: int, architecture: Architecture = "qwen3-tts"
    ) -> "EcapaConfig":
        """An architecture at any width. The bottlenecks narrow along with it."""
        bottleneck = min(128, max(1, channels // 2))
        is_capped = architecture == "wespeaker" and 3 * channels > _WESPEAKERS_MFA
        return cls(
            channels=channels,
            embedding_dim=embedding_dim,
            attention_channels=bottleneck,
            se_channels=bottleneck,
            architecture=architecture,
            mfa_channels=_WESPEAKERS_MFA if is_capped else None,
            **front_end_of(architecture),
        )

    def to_builtins(self) -> dict[str, Any]:
        """Qwen3-TTS's goes without the switches, so that every release reads it alike."""
        values = msgspec.to_builtins(self).items()
        return {name: value for name, value in values if self.has_norms or name not in _SWITCHES}

    def at_rate(self, sample_rate: int) -> "EcapaConfig":
        """Another rate gets the field's usual front end: 25 ms windows, every 10 ms."""
        if sample_rate == self.sample_rate:
            return self
        win_size = sample_rate // 40
        return msgspec.structs.replace(
            self,
            sample_rate=sample_rate,
            # At 8 kHz, 80 bands would be narrower than the FFT's bins.
            n_mels=80 if sample_rate >= 16000 else 64,
            n_fft=1 << (win_size - 1).bit_length(),
            win_size=win_size,
            hop_size=sample_rate // 100,
            fmax=min(self.fmax, sample_rate / 2),
        )

    @property
    def n_blocks(self) -> int:
        """The number of Res2Net blocks."""
        return len(self.kernel_sizes) - 2

    @property
    def pooled_channels(self) -> int:
        return self.mfa_channels or self.n_blocks * self.channels

    @property
    def has_norms(self) -> bool:
        return self.architecture != "qwen3-tts"

    @property
    def padding_mode(self) -> str:
        """The wrong one would still score a cosine of 0.9997, and be 2% off."""
        return "constant" if self.architecture == "wespeaker" else "reflect"

    @property
    def smallest_variance(self) -> float:
        return 1e-7 if self.architecture == "wespeaker" else 1e-12

    @property
    def is_kaldi(self) -> bool:
        return self.features not in ("qwen3-tts", "speechbrain")

    @property
    def sample_scale(self) -> int:
        """WeSpeaker's weights hear 16-bit integers. That moves only the floor of the logarithm."""
        return 32768 if self.architecture == "wespeaker" else 1

    @property
    def frame_size(self) -> int:
        return self.win_size if self.is_kaldi else self.n_fft

    @property
    def edges(self) -> tuple[int, int]:
        """How many samples the front end adds before a clip, and after it."""
        overhang, half = (self.frame_size - self.hop_size) // 2, self.frame_size // 2
        added = {
            "qwen3-tts": (overhang, overhang),
            "speechbrain": (half, half),
            "sherpa-onnx": (overhang, half),
        }
        return added.get(self.features, (0, 0))

    @property
    def min_samples(self) -> int:
        """The shortest usable clip: reflection needs more to reflect than it adds."""
        layers = zip(self.kernel_sizes, self.dilations, strict=True)
        frames = 1 + max(dilation * (kernel // 2) for kernel, dilation in layers)
        padded = (frames - 1) * self.hop_size + self.frame_size
        return max(padded - sum(self.edges), max(self.edges) + 1)

    def tensor_shapes(self) -> dict[str, Shape]:
        """Every tensor's name and PyTorch shape, in the order of the forward pass."""
        width, pooled = self.channels, self.pooled_channels
        split = width // self.res2net_scale
        kernels = {"blocks.0.conv": (width, self.n_mels, self.kernel_sizes[0])}
        for index, kernel in enumerate(self.kernel_sizes[1:-1], start=1):
            block = f"blocks.{index}"
            kernels[f"{block}.tdnn1.conv"] = (width, width, 1)
            for branch in range(self.res2net_scale - 1):
                kernels[f"{block}.res2net_block.blocks.{branch}.conv"] = (split, split, kernel)
            kernels[f"{block}.tdnn2.conv"] = (width, width, 1)
            kernels[f"{block}.se_block.conv1"] = (self.se_channels, width, 1)
            kernels[f"{block}.se_block.conv2"] = (width, self.se_channels, 1)
        kernels["mfa.conv"] = (pooled, self.n_blocks * width, self.kernel_sizes[-1])
        kernels["asp.tdnn.conv"] = (
            self.attention_channels,
            (1 + 2 * self.global_context) * pooled,
            1,
        )
        kernels["asp.conv"] = (pooled, self.attention_channels, 1)
        kernels["fc"] = (self.embedding_dim, 2 * pooled, 1)

        shapes: dict[str, Shape] = {}

        def add_norm(module: str, channels: int) -> None:
            shapes.update({f"{module}.{part}": (channels,) for part in NORM_PARTS})

        for module, shape in kernels.items():
            if module == "fc" and self.has_norms:
                add_norm("asp_bn", shape[1])
            shapes[f"{module}.weight"] = shape
            shapes[f"{module}.bias"] = shape[:1]
            if norm := self.norm_after(module):
                add_norm(norm, shape[0])
        return shapes

    def norm_after(self, conv: str) -> str | None:
        """The batch norm that follows a convolution and its ReLU."""
        if conv == "fc":
            return "fc_bn" if self.embedding_norm else None
        is_tdnn = conv.endswith(".conv") and conv != "asp.conv"
        is_bare = self.architecture == "wespeaker" and not conv.startswith("blocks.")
        return f"{conv[:-4]}norm" if self.has_norms and is_tdnn and not is_bare else None


def front_end_of(features: Features) -> dict[str, Any]:
    """The fields of `EcapaConfig` that make these features."""
    if features == "qwen3-tts":
        return {}
    usual = {"features": features, "sample_rate": 16000, "n_mels": 80, "win_size": 400}
    if features == "speechbrain":
        return usual | {"hop_size": 160, "n_fft": 400, "fmin": 0.0, "fmax": 8000.0}
    highest = 7600.0 if features == "sherpa-onnx" else 8000.0
    return usual | {"hop_size": 160, "n_fft": 512, "fmin": 20.0, "fmax": highest}


_DEFAULT = EcapaConfig()
_QWEN_FIELDS = {
    "mel_dim": "n_mels",
    "enc_dim": "embedding_dim",
    "enc_kernel_sizes": "kernel_sizes",
    "enc_dilations": "dilations",
    "enc_attention_channels": "attention_channels",
    "enc_res2net_scale": "res2net_scale",
    "enc_se_channels": "se_channels",
    "sample_rate": "sample_rate",
}


class _QwenSizes(msgspec.Struct):
    enc_channels: list[int] = []
    sample_rate: int = _DEFAULT.sample_rate


def infer_config(shapes: Mapping[str, Shape], qwen_config: Any) -> EcapaConfig:
    """What `speaker_encoder_config` states, and for the rest what the shapes show.

    Raises ValueError or msgspec's ValidationError if no encoder fits.
    """
    sizes = msgspec.convert(qwen_config, _QwenSizes)
    stated = {ours: qwen_config[key] for key, ours in _QWEN_FIELDS.items() if key in qwen_config}
    stated["fmax"] = min(_DEFAULT.fmax, sizes.sample_rate / 2)
    if sizes.enc_channels:
        stated["channels"] = sizes.enc_channels[0]
    config = msgspec.convert(_measure(shapes) | stated, EcapaConfig)
    implied = [config.channels] * (config.n_blocks + 1) + [config.pooled_channels]
    if sizes.enc_channels and sizes.enc_channels != implied:
        raise ValueError(f"enc_channels is {sizes.enc_channels}, expected {implied}")
    return config


def infer_published(
    shapes: Mapping[str, Shape],
    architecture: Architecture,
    features: Features,
    dilations: list[int],
) -> EcapaConfig:
    """Like `infer_config`, for an encoder with batch norms."""
    sizes = front_end_of(features) | _measure(shapes, has_own_mfa_width=True)
    sizes |= {"architecture": architecture, "dilations": dilations or sizes["dilations"]}
    if architecture == "wespeaker":
        heard = shapes.get("asp.tdnn.conv.weight", ())[1:2]
        sizes["global_context"] = heard != (sizes["mfa_channels"],)
        sizes["embedding_norm"] = any(name.startswith("fc_bn.") for name in shapes)
    return msgspec.convert(sizes, EcapaConfig)


def _measure(shapes: Mapping[str, Shape], has_own_mfa_width: bool = False) -> dict[str, Any]:
    """Tensors vote on each size, so that a misshapen one is blamed, and not all the others."""
    voters = [
        (name, shape)
        for name, shape in sorted(shapes.items())
        if len(shape) == (1 if name.endswith("bias") else 3) and all(shape)
    ]

    def vote(modules: str, default: int, axis: int = 0) -> int:
        pattern = re.compile(rf"({modules})\.(weight|bias)")
        sizes = Counter(
            shape[axis] for name, shape in voters if pattern.fullmatch(name) and len(shape) > axis
        )
        return sizes.most_common(1)[0][0] if sizes else default

    channels = vote(r"blocks\.\d+\.(tdnn\d\.)?conv", _DEFAULT.channels)
    split = vote(r".*res2net_block.*", channels // _DEFAULT.res2net_scale)
    pooled = vote(r"(mfa|asp)\.conv", _DEFAULT.n_blocks * channels)
    joined = vote(r"mfa\.conv", pooled, axis=1) if has_own_mfa_width else pooled
    blocks = round(joined / channels)
    kernels = [
        vote(r"blocks\.0\.conv", 5, axis=2),
        *(vote(rf"blocks\.{index + 1}\.res2net.*", 3, axis=2) for index in range(blocks)),
        vote(r"mfa\.conv", 1, axis=2),
    ]
    return {
        "channels": channels,
        "mfa_channels": pooled if has_own_mfa_width else None,
        "embedding_dim": vote("fc", _DEFAULT.embedding_dim),
        "attention_channels": vote(r"asp\.tdnn\.conv", _DEFAULT.attention_channels),
        "se_channels": vote(r".*se_block\.conv1", _DEFAULT.se_channels),
        "res2net_scale": channels // max(split, 1),
        "n_mels": vote(r"blocks\.0\.conv", _DEFAULT.n_mels, axis=1),
        # An even kernel is a misshapen tensor, and rounding up gets it named as one.
        "kernel_sizes": [size | 1 for size in kernels],
        # Dilations leave no trace in the weights. These are the ones that everyone uses.
        "dilations": [*range(1, blocks + 2), 1],
    }
