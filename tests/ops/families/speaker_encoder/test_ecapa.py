import pytest
import torch

from tests.cpp_check.golden import transformers_network
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
from voxrecipe.ops.families.speaker_encoder.weights import load_encoder


def relative_l2(actual, expected):
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm())


@torch.no_grad()
def test_every_layer_matches_upstream(golden):
    encoder = load_encoder(str(golden.checkpoint))
    mel = MelFrontEnd(encoder.config)(torch.from_numpy(golden.samples)[None])
    outputs = {"mel": mel, **encoder.build().layer_outputs(mel)}
    assert outputs.keys() == golden.layers.keys()
    for layer, output in outputs.items():
        assert relative_l2(output[0], torch.tensor(golden.layers[layer])) < 1e-4, layer


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        EcapaConfig.of_width(32, 24),
        EcapaConfig(
            channels=12,
            res2net_scale=4,
            n_mels=20,
            kernel_sizes=(3, 5, 3, 3),
            dilations=(2, 1, 3, 2),
        ),
    ],
)
def test_outputs_and_gradients_match_transformers(config):
    torch.manual_seed(0)
    ours = EcapaTdnn(config)
    for weight in ours.parameters():
        if weight.ndim == 3:  # Under the default init, biases would hide a wrong weight.
            torch.nn.init.kaiming_normal_(weight)
    theirs = transformers_network(config)
    theirs.load_state_dict(ours.state_dict())
    mel = torch.randn(3, config.n_mels, 40)
    results = []
    for model, output in ((ours, ours(mel)), (theirs, theirs(mel.mT))):
        output.square().sum().backward()
        results.append((output.detach(), torch.cat([p.grad.flatten() for p in model.parameters()])))
    for actual, expected in zip(*results, strict=True):
        assert relative_l2(actual, expected) < 1e-4


@pytest.mark.parametrize(("embedding_dim", "size"), [(1024, 8_854_336), (2048, 12_001_088)])
def test_full_size_is_that_of_qwen3_tts(embedding_dim, size):
    config = EcapaConfig.of_width(512, embedding_dim)
    with torch.device("meta"):
        tensors = EcapaTdnn(config).state_dict()
    assert [(name, t.shape) for name, t in tensors.items()] == list(config.tensor_shapes().items())
    assert (len(tensors), sum(t.numel() for t in tensors.values())) == (76, size)


def test_the_shortest_clip_runs_and_a_shorter_one_is_refused():
    config = EcapaConfig.of_width(16, 8)
    front_end = MelFrontEnd(config)
    assert config.min_samples == 1280
    assert EcapaTdnn(config)(front_end(torch.zeros(2, 1280))).isfinite().all()
    with pytest.raises(ValueError, match="at least 1280 samples, not 1279"):
        front_end(torch.zeros(1279))


def test_autocast_leaves_the_mel_exact_and_the_gradients_finite():
    torch.manual_seed(0)
    config = EcapaConfig.of_width(16, 8)
    front_end, model = MelFrontEnd(config), EcapaTdnn(config)
    samples = torch.stack([torch.randn(2000), torch.zeros(2000)])
    with torch.autocast("cpu", torch.float16):
        mel = front_end(samples)
        model(mel).float().sum().backward()
    assert torch.equal(mel, front_end(samples))
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_a_width_that_res2net_cannot_split_is_refused():
    with pytest.raises(ValueError, match="multiple of 8, not 100"):
        EcapaConfig.of_width(100, 8)
