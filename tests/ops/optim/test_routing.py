import logging

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

from tests.ops.optim.helpers import small_model, train
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.ops.optim import AuroraAdafactor

HIDDEN = {"up.weight", "down.weight", "mix.weight"}


def taken(params, tail_fraction=0, **options):
    optimizer = AuroraAdafactor(params, tail_fraction=tail_fraction, **options)
    return {route.name for route in optimizer.routing if route.is_aurora}


def test_a_model_shows_its_embedding_and_head_whatever_they_are_called():
    assert taken(small_model()) == HIDDEN


def test_a_modules_type_outweighs_its_name():
    layers = {"norm_proj": nn.Linear(4, 4), "emb": nn.Linear(4, 4), "mix": nn.LayerNorm([4, 4])}
    assert taken(nn.ModuleDict(layers)) == {"norm_proj.weight", "emb.weight"}


def test_every_kernel_of_the_speaker_encoder_reaches_aurora():
    model = EcapaTdnn(EcapaConfig.of_width(16, 8))
    kernels = {name for name, _ in model.named_parameters() if name.endswith("weight")}
    assert taken(model) == taken(model.named_parameters()) == kernels
    assert len(taken(model.parameters())) == 38


def test_the_tail_follows_the_models_order_and_not_the_groups():
    model = small_model()
    backwards = [{"params": weight} for weight in reversed(list(model.parameters()))]
    assert taken(backwards, 0.5, model=model) == taken(model, 0.5) == HIDDEN - {"mix.weight"}


def test_by_default_only_bare_tensors_have_a_tail():
    model = small_model()
    assert "tail" not in AuroraAdafactor(model).summary()
    assert "tail: 1" in AuroraAdafactor(model.parameters()).summary()


def test_names_alone_keep_embeddings_heads_and_gains_out():
    hidden = ["attention.multi_head.weight", "heads.0.weight", "member.weight", "emb_proj.0.weight"]
    others = ["model.embed_tokens.weight", "wpe.weight", "lm_head.weight", "head.0.weight"]
    others += ["attn.emb_rel_k", "pos_embedding", "word_embeddings.weight", "layer_norm.weight"]
    assert taken([(name, nn.Parameter(torch.ones(4, 4))) for name in hidden + others]) == set(
        hidden
    )


def test_weight_norm_gives_aurora_the_direction_and_knows_a_transposed_kernel():
    model = nn.Sequential(weight_norm(nn.ConvTranspose1d(4, 6, 3)), nn.Conv1d(6, 1, 3))
    assert taken(model) == {"0.parametrizations.weight.original1"}
    assert AuroraAdafactor(model, tail_fraction=0).param_groups[0]["transposed"] == [True]


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
def test_a_transformers_model(tied):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=20, tie_word_embeddings=tied)
    model = GPT2LMHeadModel(config)
    layers = ["attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj"]
    assert taken(model) == {f"transformer.h.0.{layer}.weight" for layer in layers}


def test_patterns_override_roles_and_the_tail():
    patterns = {"aurora_patterns": ["out.*", "*i*.weight"], "adafactor_patterns": "m*"}
    assert taken(small_model(), 1, **patterns) == {"out.weight"}


def test_a_pattern_that_matches_nothing_is_reported():
    with pytest.warns(UserWarning, match='"upp.*" matches no parameter'):
        taken(small_model(), adafactor_patterns=["upp.*"])
    with pytest.warns(UserWarning, match="Pass the model"):
        taken(small_model().parameters(), adafactor_patterns=["up.*"])


def test_it_warns_when_aurora_gets_almost_nothing():
    with pytest.warns(UserWarning, match="Aurora gets almost nothing.*tail: 3"):
        taken(small_model(), 1)


def test_routing_and_memory_are_logged(caplog):
    model = small_model()
    with caplog.at_level(logging.INFO, "voxrecipe.ops.optim"):
        optimizer = AuroraAdafactor(model, tail_fraction=0)
        train(model, optimizer, range(3))
    momentum, factors, vectors = 8 * 24 * 2 + 8 * 8, 2 * (11 + 8), 24 + 4 * 8 + 11
    assert optimizer.state_bytes == 4 * (momentum + factors + vectors)
    routing, memory = caplog.messages
    assert "Aurora takes 64.8% of the weights (matrix: 3)" in routing
    assert "0.00221 MB" in memory
