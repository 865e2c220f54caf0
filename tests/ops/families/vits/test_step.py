"""Our step against Coqui's, which is the oracle: losses, gradients and alignments."""

import os
import subprocess
import sys
from copy import deepcopy
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from tests.ops.training.support import needs_coqui
from tests.support import ROOT

pytestmark = [pytest.mark.slow, needs_coqui]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def make_task(device="cpu", **settings):
    from voxrecipe.ops.families.vits import config
    from voxrecipe.ops.families.vits.prepare import VitsSetup
    from voxrecipe.ops.families.vits.settings import PRESETS
    from voxrecipe.ops.families.vits.task import VitsTask

    coqui = config.new_config()
    config.apply(coqui, PRESETS["tiny"] | settings)
    config.set_alphabet(coqui, "abcdef")
    coqui.speakers = ["one", "other"] if settings.get("use_speaker_embedding") else []
    torch.manual_seed(0)
    setup = VitsSetup(config=coqui, start=None, text_rules=None, sentences=[])
    task = VitsTask(setup, torch.device(device))
    # A new flow is the identity, and would hide a wrong spline. A steep one, or a saturated sigmoid
    # in the first channel, makes Coqui's own gradients differ by 5e-4 with the number of threads.
    with torch.no_grad():
        for weight in task.vits.parameters():
            if not weight.any():
                weight.normal_(0, 0.03)
        if task.vits.args.use_sdp:  # Some inputs must lie beyond the spline's bound.
            task.vits.duration_predictor.post_flows[0].log_scale[1] = 1.5
    return task


def utterance(samples, tokens, speaker=0):
    from voxrecipe.ops.families.vits.prepare import Utterance

    return Utterance(id="", length=samples, audio="", tokens=tokens, speaker=speaker)


def make_samples(sizes=((9000, 11), (2050, 3), (5555, 14))):
    rng = np.random.default_rng(0)
    return [
        (
            torch.from_numpy(rng.normal(0, 0.1, samples)).float(),
            utterance(samples, rng.integers(1, 6, tokens).tolist(), number % 2),
        )
        for number, (samples, tokens) in enumerate(sizes)
    ]


def our_step(task, batch):
    from voxrecipe.ops.training.task import on_device

    batch, losses = on_device(batch, task.device), {}
    task.model.zero_grad()
    torch.manual_seed(1)
    for part in task.parts.values():
        named = part.losses(batch)
        next(iter(named.values())).backward()
        losses |= {name: loss.item() for name, loss in named.items()}
    return losses, {name: each.grad.cpu() for name, each in task.vits.named_parameters()}


def coquis_step(task, samples):
    from TTS.tts.models.vits import Vits

    vits = Vits(deepcopy(task.vits.config))
    vits.load_state_dict(task.vits.state_dict())
    lengths = torch.tensor([len(wave) for wave, _ in samples])
    tokens = [torch.tensor(each.tokens) for _, each in samples]
    speakers = torch.tensor([each.speaker for _, each in samples])
    batch = {
        "waveform": torch.nn.utils.rnn.pad_sequence([wave for wave, _ in samples], True)[:, None],
        "waveform_rel_lens": lengths / lengths.max(),
        "tokens": torch.nn.utils.rnn.pad_sequence(tokens, True),
        "token_lens": torch.tensor(list(map(len, tokens))),
        "speaker_ids": speakers if vits.args.use_speaker_embedding else None,
        "language_ids": None,
        "d_vectors": None,
    }
    batch, criteria, gradients = vits.format_batch_on_device(batch), vits.get_criterion(), {}
    torch.manual_seed(1)
    losses = {}
    for turn in (0, 1):
        vits.zero_grad()
        losses |= vits.train_step(batch, criteria[turn], turn)[1]
        losses["loss"].backward()
        own = ((n, w) for n, w in vits.named_parameters() if n.startswith("disc.") != turn)
        gradients |= {name: weight.grad for name, weight in own}
    return {name: torch.as_tensor(loss).item() for name, loss in losses.items()}, gradients


def assert_same_step(ours, theirs, tolerance=1e-4):
    assert len(ours[0]) == 7
    assert ours[0] == pytest.approx({name: theirs[0][name] for name in ours[0]}, rel=tolerance)
    assert ours[1].keys() == theirs[1].keys()
    # Some gradients are zero but for rounding, such as that of the attention keys' bias.
    floor = 1e-5 * max(each.norm() for each in theirs[1].values())
    errors = {n: (ours[1][n] - g).norm() / (g.norm() + floor) for n, g in theirs[1].items()}
    assert max(errors.values()) < tolerance, max(errors, key=errors.get)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_speaker_embedding": True, "num_layers_flow": 3, "num_layers_posterior_encoder": 2},
        {"periods_multi_period_discriminator": [3]},
        {"use_sdp": False, "detach_dp_input": False, "use_spectral_norm_disriminator": True},
        {"kl_loss_alpha": 2, "disc_loss_alpha": 3, "gen_loss_alpha": 4, "dur_loss_alpha": 5},
    ],
)
def test_losses_and_gradients_are_coquis(settings):
    task, samples = make_task(**settings), make_samples()
    theirs = coquis_step(task, samples)
    assert_same_step(our_step(task, task.collate(samples)), theirs)


def test_wide_convolutions_as_products_have_coquis_gradients():
    task, samples = make_task(periods_multi_period_discriminator=[5]), make_samples()
    theirs = coquis_step(task, samples)
    assert_same_step(our_step(task, task.collate(samples)), theirs)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 8, 203])
def test_winograds_convolution_is_torchs(length):
    from voxrecipe.ops.families.vits.training import winograd

    torch.manual_seed(length)
    shapes = (3, length, 24), (40, 24, 5), (40,)
    x, weight, bias = given = [torch.randn(shape, requires_grad=True) for shape in shapes]
    exact = torch.conv1d(x.double().mT, weight.double(), bias.double(), padding="same").mT
    found, slope = winograd.convolve(x, weight, bias), torch.randn(exact.shape)
    ours, theirs = ((y, *torch.autograd.grad(y, given, slope.to(y))) for y in (found, exact))
    for own, wanted in zip(ours, theirs, strict=True):
        assert (own - wanted).norm() < 5e-6 * wanted.norm()


def test_what_the_compiler_is_given_also_has_coquis_gradients():
    task, samples = make_task(use_speaker_embedding=True), make_samples()
    theirs = coquis_step(task, samples)
    for module in task.to_compile():
        module.forward = torch.compile(module.forward, backend="aot_eager", fullgraph=True)
    assert_same_step(our_step(task, task.collate(samples)), theirs)


@pytest.mark.parametrize("device", DEVICES)
def test_padding_to_a_fixed_shape_changes_nothing(monkeypatch, device):
    # Noise is drawn in the batch's shape, so here it comes from the corner of one large draw.
    noise = torch.randn(3, 16, 200, generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr(torch, "randn", lambda *shape: noise[tuple(map(slice, shape))])
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.randn(*like.shape).to(like))
    monkeypatch.setattr(torch, "rand", lambda size, device: torch.full([size], 0.99, device=device))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    steady = {"dropout_p_text_encoder": 0, "dropout_p_duration_predictor": 0}
    reference, task = make_task(**steady), make_task(device, **steady)
    task.model.load_state_dict(reference.model.state_dict())
    task.fix_shapes([utterance(15000, [1] * 25)])
    tight = task.collate(make_samples())
    padded = task.pad(tight)
    assert (padded["tokens"].shape[1], padded["waves"].shape[2]) == (25, 15000 + 768)
    tolerance = 1e-4 if device == "cpu" else 1e-3
    assert_same_step(our_step(task, padded), our_step(reference, tight), tolerance)


def test_an_epoch_like_ljspeechs_has_few_shapes_and_little_padding():
    from voxrecipe.ops.training.batches import Sampler
    from voxrecipe.ops.training.plan import TrainingPlan
    from voxrecipe.ops.training.snapshots import Position

    # 13,100 clips of 1.1 to 10.1 s and 6.6 s on average, with two tokens for each character.
    rng = np.random.default_rng(0)
    seconds = 1.1 + 9 * rng.beta(2.1, 1.35, 13_100)
    counts = (2 * seconds * rng.normal(15.2, 1.5, len(seconds))).astype(int) + 1
    clips = [utterance(int(22050 * s), [1] * n) for s, n in zip(seconds, counts, strict=True)]
    plan = TrainingPlan(task="", setup=None, train=clips, held_out=[], identity={}, content="")
    task, shapes, real = make_task(), [], []
    task.fix_shapes(clips)
    for before, indices, _ in Sampler(plan, 0, 16).steps(Position()):
        if before.epoch:
            break
        sizes = np.array([(clips[i].length + 768, len(clips[i].tokens)) for i in indices])
        samples, tokens = sizes.max(axis=0)
        batch = task.pad({"waves": torch.empty(0, 1, samples), "tokens": torch.empty(0, tokens)})
        shapes.append((batch["waves"].shape[2], batch["tokens"].shape[1]))
        real.append(sizes.mean(axis=0))
    assert len(set(shapes)) <= 16
    held, filled = (np.sum(each, axis=0) / [256, 1] for each in (shapes, real))
    assert 1 - filled[0] / held[0] < 0.08, "of the frames"
    assert 1 - filled.sum() / held.sum() < 0.15, "of frames and tokens together"


def check_kernel(device):
    from monotonic_alignment_search import maximum_path_cython

    from voxrecipe.ops.families.vits.training.alignment_kernel import search

    torch.manual_seed(0)
    lengths = [(1, 1), (9, 1), (7, 7), (40, 16), (41, 17), (60, 5), (25, 24), (150, 140)]
    frames, tokens = torch.tensor(lengths).T.contiguous()
    mask = torch.zeros(len(lengths), 143, 151)
    for clip, (height, width) in enumerate(lengths):
        mask[clip, :width, :height] = 1
    # Whole numbers make ties, where the two must also choose alike.
    for scores in (300 * torch.randn(mask.shape) - 500, torch.randint(-1, 1, mask.shape).float()):
        found = search(*(each.to(device) for each in (scores.mT, frames, tokens)))
        assert torch.equal(found.mT.cpu(), maximum_path_cython(scores, mask))


@pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no Triton")
def test_the_kernel_finds_cythons_paths_in_tritons_interpreter():
    code = f"from {__name__} import check_kernel; check_kernel('cpu')"
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, check=True)


@pytest.mark.skipif(not find_spec("triton"), reason="this build of torch has no Triton")
@pytest.mark.parametrize("capability", [75, 90], ids=["T4", "H100"])
def test_the_kernel_compiles_for_a_gpu(monkeypatch, tmp_path, capability):
    import triton
    from triton.backends.compiler import GPUTarget

    from voxrecipe.ops.families.vits.training.alignment_kernel import _search

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    types = [*["*fp32"] * 3, *["*i64"] * 2, "i32", "i32", "constexpr"]
    signature = dict(zip(_search.arg_names, types, strict=True))
    source = triton.compiler.ASTSource(_search, signature, {"BLOCK": 512})
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_stages": 1})
    assert f".target sm_{capability}" in kernel.asm["ptx"]
    assert "bar" in kernel.asm["ptx"]
    assert kernel.asm["cubin"]


@pytest.mark.cuda
def test_the_kernel_finds_cythons_paths_on_a_gpu():
    check_kernel("cuda")


def test_durations_that_ignore_the_speaker_can_be_trained():
    """Coqui's own step fails on this setting."""
    task = make_task(use_speaker_embedding=True, condition_dp_on_speaker=False)
    _, gradients = our_step(task, task.collate(make_samples()))
    assert gradients["duration_predictor.pre.weight"].any()
