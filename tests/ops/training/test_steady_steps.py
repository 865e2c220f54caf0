"""What a step asks of the host, and what `compile` makes of it. The rank runs in this process."""

from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.ops.families.token_lm.support import SPEECH, save_language_model, token_clip
from tests.ops.families.vits.support import write_corpus
from tests.ops.training.support import encoder_step, logged, needs_coqui, saved_steps, work
from tests.support import step
from voxrecipe.ops.speech_codecs.token_set import write_token_set
from voxrecipe.ops.training import job, loop, session
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.runner.api import UserError

pytestmark = pytest.mark.slow

aten = torch.ops.aten
READS = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten.is_nonzero}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Operators(TorchDispatchMode):
    """Counts calls and reads. What `torch.tensor` makes of Python's numbers is the host's own."""

    def __init__(self):
        super().__init__()
        self.calls, self.reads, self._made = 0, Counter(), {}

    def read(self, name, tensor):
        if tensor.untyped_storage().data_ptr() not in self._made:
            self.reads[name] += 1

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.calls += 1
        result, operator = function(*args, **kwargs or {}), function.overloadpacket
        if operator is aten.lift_fresh:
            self._made[result.untyped_storage().data_ptr()] = result
        elif operator in READS or (
            operator in INDEXING and any(getattr(i, "dtype", 0) is torch.bool for i in args[1])
        ):
            self.read(operator.__name__, args[0])
        return result


class Conversions(TorchFunctionMode):
    """On a CPU, these two read a tensor without any operator."""

    def __init__(self, operators):
        super().__init__()
        self._operators = operators

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (torch.Tensor.tolist, torch.Tensor.numpy):
            self._operators.read(function.__name__, args[0])
        return function(*args, **kwargs or {})


@pytest.fixture
def rank(monkeypatch):
    """Trains in this process, and calls `rank.after_step` with each step's number."""
    hooks = SimpleNamespace(after_step=lambda step: None, device="cpu")

    def launch(training):
        def tell(event):
            training.tell(event)
            if isinstance(event, job.Advanced):
                hooks.after_step(event.step)

        idle = {"heartbeat": lambda *_: None, "signalled": bool, "deadline": float("inf")}
        device = torch.device(hooks.device)
        loop.train(training, Ranks(rank=0, size=1, device=device, writes=True, tell=tell, **idle))
        return SimpleNamespace(ending=lambda: "it has ended", close=tuple)

    monkeypatch.setenv(job.NODE_VARIABLE, "0")
    monkeypatch.setattr(session, "LocalLaunch", launch)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield hooks
    dist.destroy_process_group()
    torch.compiler.reset()


def recipe(project, family, **params):
    params = {"max_steps": 4, "processes": 1, "held_out": 0} | params
    if family == "speaker-encoder":
        project.write(encoder_step(augment=True, **params))
    elif family == "vits":
        clips = [(0.5 + n / 50, 22050, "ab cd"[: 2 + n % 4]) for n in range(16)]
        data = write_corpus(project.folder / "corpus", *clips)
        given = {"model": {"preset": "tiny"}, "batch_size": 2, "test_sentences": []} | params
        project.write(step("train", "train-ddp", task="vits", data=data, **given))
    else:
        clips = [token_clip(project.folder, f"c{n}", [[n] * (n + 2)] * 2) for n in range(16)]
        write_token_set(project.folder / "tokens", SPEECH, clips)
        model = save_language_model(project.folder / "lm", family)
        given = {"task": "token-lm", "data": "tokens", "model": model} | params
        project.write(step("train", "train-ddp", **given))


def count_step(project, rank, number):
    operators, counting = Operators(), ExitStack()

    def after_step(step):
        if step == number - 1:
            counting.enter_context(operators)
            counting.enter_context(Conversions(operators))
        elif step == number:
            counting.close()
            raise UserError("counted")  # Saving a large model takes longer than its steps.

    rank.after_step = after_step
    assert "counted" in project.run(expect=1).stderr
    assert operators.calls > 200
    return operators


FAMILIES = ["speaker-encoder", "llama", "gpt2", pytest.param("vits", marks=needs_coqui)]
CYTHON_SEARCH = {"numpy": 2}


@pytest.mark.parametrize(
    ("family", "params"),
    [
        ("speaker-encoder", {}),
        ("speaker-encoder", {"optimizer": "aurora-adafactor", "precision": "fp16"}),
        ("llama", {"optimizer": "muon", "accumulate": 2}),
        ("gpt2", {"optimizer": "adafactor"}),
    ],
)
def test_a_steady_step_reads_nothing(project, rank, family, params):
    recipe(project, family, **params)
    assert count_step(project, rank, 3).reads == {}


def test_a_step_that_logs_reads_its_losses(project, rank):
    recipe(project, "llama", log_every=3)
    assert count_step(project, rank, 3).reads["tolist"] == 1


@needs_coqui
def test_the_default_vits_reads_only_for_its_search_and_makes_few_calls(project, rank):
    # A segment's size changes the work, and not the count of operators.
    model = {"spec_segment_size": 2, "upsample_initial_channel_decoder": 32}
    recipe(project, "vits", model=model, batch_size=16)
    operators = count_step(project, rank, 2)
    assert operators.reads == CYTHON_SEARCH
    assert operators.calls <= 10_500


@pytest.mark.cuda
@pytest.mark.parametrize("family", FAMILIES)
def test_a_steady_step_never_waits_for_a_gpu(project, rank, family):
    recipe(project, family, max_steps=8)
    rank.device = "cuda:0"
    rank.after_step = lambda step: torch.cuda.set_sync_debug_mode(2 * (3 <= step < 7))
    try:
        assert project.run().steps["train"]["metrics"]["skipped_steps"] == 0
    finally:
        torch.cuda.set_sync_debug_mode(0)


def test_the_progress_line_and_the_report_follow_the_log(project, rank, monkeypatch):
    from voxrecipe.ops.training.watch import Watch

    events, handle = [], Watch._handle
    monkeypatch.setattr(Watch, "_handle", lambda *args: (events.append(args[1]), handle(*args)))
    recipe(project, "llama", log_every=2, max_steps=6, held_out=0.5, eval_batch_size=2)
    metrics = project.run().steps["train"]["metrics"]
    rows = {row["step"]: row for row in logged(project, "train")}
    shown = [event.loss for event in events if isinstance(event, job.Advanced)]
    assert shown == [rows[step]["loss"] for step in (1, 2, 2, 4, 4, 6)]

    working = (e for e in events if isinstance(e, job.Working))
    scored = [(e.done, e.total) for e in working if e.title == "evaluating"]
    held_out = metrics["held_out_examples"]
    assert scored == 2 * [(done, held_out) for done in range(0, held_out, 2)]
    waited, seconds = (
        rows[2][name] + 2 * rows[4][name] + 2 * rows[6][name]
        for name in ("seconds_waiting_for_data", "seconds_per_step")
    )
    assert 0 < waited < seconds
    assert metrics["data_wait_share"] == pytest.approx(waited / seconds, abs=1e-3)
    assert "data_wait_share" in (project.out / "report.html").read_text()


def losses(project, *settings):
    result = project.run(*(f"--set=train.{each}" for each in settings), "--force", "train")
    return [row["loss"] for row in logged(project, "train")], result.steps["train"]["warnings"]


@pytest.fixture
def graphs(monkeypatch):
    """Those that are traced for the compiler. They run as traced, which saves a minute of g++."""
    seen, compile = [], torch.compile

    def backend(graph, inputs):
        seen.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(
        torch, "compile", lambda f, mode, **rest: compile(f, backend=backend, **rest)
    )
    return seen


@pytest.mark.parametrize("family", ["opt", pytest.param("vits", marks=needs_coqui)])
def test_each_family_is_traced_whole_and_trains_the_same(project, rank, graphs, family):
    recipe(project, family, log_every=1, max_steps=2)
    plain, _ = losses(project)
    assert not graphs
    assert losses(project, "compile=true") == (pytest.approx(plain, rel=1e-4), [])
    assert 0 < len(graphs) <= 3


@pytest.mark.parametrize(
    ("device", "family"),
    [
        ("cpu", "llama"),
        *(
            pytest.param("cuda:0", each, marks=pytest.mark.cuda)
            for each in ("speaker-encoder", "llama", "vits")
        ),
    ],
)
def test_inductor_trains_the_same(project, rank, device, family):
    rank.device = device
    recipe(project, family, log_every=1, batch_size=16, precision="fp32", lr=0.003)
    plain, _ = losses(project)
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    tolerance = 1e-4 if device == "cpu" else 2e-2  # A GPU's compiled dropout draws other noise.
    assert losses(project, "compile=true") == (pytest.approx(plain, rel=tolerance), [])
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before


def fails_to_compile(graph, inputs):
    raise FileNotFoundError("no g++")


def fails_to_run(graph, inputs):
    """As a CUDA graph does that cannot be captured: late, and in the backward pass."""

    def run(*arguments):
        outputs = graph(*arguments)
        outputs[0].register_hook(lambda gradient: 1 / 0)
        return outputs

    return run


@pytest.mark.parametrize(
    ("backend", "cause"), [(fails_to_compile, "no g++"), (fails_to_run, "ZeroDivisionError")]
)
def test_a_failure_to_compile_costs_a_warning(project, rank, monkeypatch, backend, cause):
    recipe(project, "speaker-encoder", log_every=1)
    plain, _ = losses(project)
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **_: compile(function, backend=backend))
    found, (warning,) = losses(project, "compile=true")
    assert cause in warning
    assert "goes on without compiling" in warning
    assert found == plain


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_only_a_run_in_half_precision_is_advised_to_try_fp32(project, rank, precision):
    recipe(project, "llama", lr=1e30, max_steps=100, log_every=30, precision=precision)
    said = project.run(expect=1).stderr
    assert "training has diverged: by step 30" in said
    assert ("precision: fp32" in said) == (precision != "fp32")


def test_the_best_checkpoint_outlasts_a_change_of_the_evaluation(project, rank):
    common = {"held_out": 0.5, "eval_every": 1, "checkpoint_every": 1, "keep_checkpoints": 1}
    recipe(project, "llama", **common)
    project.run()
    best = (project.out / "train" / "best" / "model.safetensors").read_bytes()
    earlier = work(project).resolve()
    train = project.run("--set=train.eval_examples=2", "--set=train.max_steps=8").steps["train"]
    assert train["lineage"][0] == "evaluation data changed at step 4"
    assert best in [path.read_bytes() for path in earlier.rglob("model.safetensors")]
    # This model's best is its start. The best of its steps stays too, beside the last.
    assert len(list(earlier.glob("checkpoints/*/model.safetensors"))) == 2


def test_a_longer_schedule_is_not_mixed_with_a_shorter_ones_checkpoints(project, rank):
    common = {"schedule": "cosine", "checkpoint_every": 2, "keep_checkpoints": 9}
    recipe(project, "llama", max_steps=8, **common)
    project.run()
    first = logged(project, "train")
    assert project.run("--set=train.max_steps=5").steps["train"]["metrics"]["resumed_from"] == 0
    assert saved_steps(project) == [2, 4, 5]
    recipe(project, "llama", max_steps=10, **common)
    assert project.run().steps["train"]["lineage"] == ["max_steps 8 -> 10 at step 8"]
    assert logged(project, "train")[: len(first)] == first


def test_resuming_at_the_last_step_logs_its_evaluation_once(project, rank):
    recipe(project, "llama", held_out=0.5)
    project.run()
    unbroken = logged(project, "eval")
    (project.out / "train" / "checkpoint" / "model.safetensors").unlink()
    assert project.run().steps["train"]["metrics"]["resumed_from"] == 4
    assert logged(project, "eval") == unbroken
