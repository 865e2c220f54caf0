"""`accumulate` must give the step of the larger batch."""

import pytest
import torch
import torch.distributed as dist

from tests.ops.training.support import needs_coqui

pytestmark = [pytest.mark.slow, needs_coqui]


@pytest.fixture
def ranks():
    from voxrecipe.ops.training.ranks import Ranks

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    idle = {"heartbeat": tuple, "signalled": bool, "tell": print, "deadline": 0}
    yield Ranks(rank=0, size=1, device=torch.device("cpu"), writes=False, **idle)
    dist.destroy_process_group()


def test_two_batches_of_one_give_the_gradients_of_one_batch_of_two(ranks, monkeypatch):
    from voxrecipe.ops.families.vits import VitsParams, config
    from voxrecipe.ops.families.vits.prepare import Utterance, VitsSetup
    from voxrecipe.ops.families.vits.settings import PRESETS
    from voxrecipe.ops.families.vits.task import VitsTask
    from voxrecipe.ops.training.loading import counts_of
    from voxrecipe.ops.training.updates import Stepper

    # Noise is drawn in the batch's shape, so it is switched off. A segment is the whole clip.
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)
    settings = config.new_config()
    steady = {"use_sdp": False, "dropout_p_text_encoder": 0, "dropout_p_duration_predictor": 0}
    config.apply(settings, PRESETS["tiny"] | steady | {"spec_segment_size": 16})
    config.set_alphabet(settings, "abc")
    waves = 0.1 * torch.randn(2, 16 * 256, generator=torch.Generator().manual_seed(0))
    samples = [
        (wave, Utterance(id="", length=0, audio="", speaker=0, tokens=tokens))
        for wave, tokens in zip(waves, ([1, 2], [3, 1, 2, 1, 3, 2, 1, 2, 3]), strict=True)
    ]

    def gradients(*batches):
        torch.manual_seed(0)
        setup = VitsSetup(config=settings, start=None, text_rules=None, sentences=[])
        task = VitsTask(setup, ranks.device)
        # The rate is high, so that it matters which discriminator the generator is judged by.
        stepper = Stepper(task, VitsParams(data="", lr=0.01, max_grad_norm=1e9), ranks)
        batches = [task.collate(batch) for batch in batches]
        stepper.step(batches, counts_of(task, batches), 0)
        states = [each.state()["optimizer"]["state"] for each in stepper.updaters.values()]
        return [each["exp_avg"] for state in states for each in state.values()]

    pairs = zip(gradients(samples), gradients(samples[:1], samples[1:]), strict=True)
    errors = [
        (whole - parts).norm() / whole.norm() for whole, parts in pairs if whole.norm() > 1e-4
    ]
    assert len(errors) > 100
    assert max(errors) < 0.02
