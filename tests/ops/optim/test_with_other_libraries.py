import datetime
import multiprocessing
import subprocess
import sys

import msgspec
import pytest
import torch
from torch import distributed

from tests.ops.optim.helpers import assert_same, small_model, train
from voxrecipe.ops.optim import AuroraAdafactor
from voxrecipe.ops.optim.factory import build_optimizer
from voxrecipe.ops.optim.settings import AuroraAdafactorSettings, OptimizerChoice

pytestmark = pytest.mark.slow


def join(folder, rank, ranks):
    timeout = datetime.timedelta(minutes=5)
    distributed.init_process_group("gloo", f"file://{folder}/store", timeout, ranks, rank)


def train_one_rank(folder, rank):
    join(folder, rank, 2)
    model = small_model(torch.bfloat16)
    torch.manual_seed(rank)
    parallel = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    train(parallel, AuroraAdafactor(parallel), range(rank, 8, 2))
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_ddp_ranks_stay_identical_though_bf16_rounds_at_random(tmp_path):
    other = multiprocessing.get_context("spawn").Process(target=train_one_rank, args=(tmp_path, 1))
    other.start()
    train_one_rank(tmp_path, 0)
    other.join()
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_same(first, second)
    assert not torch.equal(first["up.weight"], small_model(torch.bfloat16).up.weight)


@pytest.mark.filterwarnings("ignore:FSDP is switching")
def test_sharded_parameters_are_refused(tmp_path):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    join(tmp_path, 0, 1)
    try:
        sharded = small_model()
        fully_shard(sharded, mesh=init_device_mesh("cpu", (1,)))
        with pytest.raises(ValueError, match=r"table\.weight is sharded"):
            AuroraAdafactor(sharded)
        model = small_model()
        made_before = AuroraAdafactor(model)
        flat = FullyShardedDataParallel(model, device_id=torch.device("cpu"), use_orig_params=True)
        with pytest.raises(ValueError, match="is sharded"):
            AuroraAdafactor(flat.parameters())
        with pytest.raises(ValueError, match="is sharded"):
            made_before.step()
    finally:
        distributed.destroy_process_group()


@pytest.mark.parametrize("by_class", [False, True])
def test_the_transformers_trainer_learns_and_resumes_exactly(tmp_path, by_class):
    from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

    def run(checkpoint=None):
        torch.manual_seed(0)
        sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 16}
        model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2))
        arguments = TrainingArguments(
            tmp_path, max_steps=8, save_steps=4, logging_steps=1, use_cpu=True, report_to="none"
        )
        choice = (
            {"optimizer_cls_and_kwargs": (AuroraAdafactor, {"model": model, "lr": 0.1})}
            if by_class
            else {"optimizers": (AuroraAdafactor(model, lr=0.1), None)}
        )
        examples = [{"input_ids": torch.arange(12), "labels": torch.arange(12)}] * 8
        trainer = Trainer(model, arguments, train_dataset=examples, **choice)
        trainer.train(checkpoint)
        return model.state_dict(), [line["loss"] for line in trainer.state.log_history[:8]]

    weights, losses = run()
    assert losses[-1] < 0.9 * losses[0]
    assert_same(run(str(tmp_path / "checkpoint-4"))[0], weights)


def test_a_recipes_defaults_are_those_of_the_class():
    model = small_model()
    ours, recipes = AuroraAdafactor(model), build_optimizer(model, AuroraAdafactorSettings())
    assert (recipes.defaults, recipes.routing) == (ours.defaults, ours.routing)
    with pytest.raises(msgspec.ValidationError, match="unknown field `betas`"):
        msgspec.convert({"name": "adafactor", "betas": [0.9, 0.9]}, OptimizerChoice)


def test_settings_and_checkpoint_records_do_not_import_torch():
    modules = "sys, voxrecipe.ops.optim.settings, voxrecipe.ops.checkpoint"
    subprocess.run(
        [sys.executable, "-c", f"import {modules}; sys.exit('torch' in sys.modules)"], check=True
    )
