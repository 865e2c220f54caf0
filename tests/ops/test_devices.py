"""The real probe runs in its real child process, on a stand-in for torch."""

import json
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch

from voxrecipe.ops import doctor
from voxrecipe.ops.models import devices
from voxrecipe.ops.models.torch_settings import (
    exact_float32,
    restoring_thread_count,
    without_onednn,
)
from voxrecipe.ops.training.launch.agent import place_ranks
from voxrecipe.runner.api import UserError

_TORCH = """
import os, time
from unittest.mock import MagicMock
CARDS = {cards!r}
cuda, version = MagicMock(), MagicMock(cuda="13.0")
cuda.device_count = lambda: len(CARDS)
print("a library's greeting")

def properties(index):
    global card
    if (card := CARDS[index]) == "old driver":
        raise RuntimeError("The NVIDIA driver on your system is too old")
    found = MagicMock(total_memory=16 << 30, major=6 if card == "P100" else 9, minor=0)
    found.name = card
    return found
cuda.get_device_properties = properties

def ones(*shape, device):
    if card == "P100":
        raise RuntimeError("CUDA error: no kernel image is available\\nFor debugging, pass")
    if card == "crash":
        os._exit(139)
    time.sleep(600 if card == "hang" else 0)
    return MagicMock()

def conv1d(*tensors):
    if card == "V100":
        raise RuntimeError("unable to find an engine")
    return MagicMock()
"""
FAULTS = {
    "P100": "(P100, 16 GiB, capability 6.0): CUDA error: no kernel image is available.",
    "V100": "unable to find an engine",
    "old driver": "cuda:0: The NVIDIA driver on your system is too old.",
    "crash": "status 139",
}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def with_cards(*cards):
        (tmp_path / "torch.py").write_text(_TORCH.format(cards=cards))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))

    environment = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
    environment |= {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    run = subprocess.run
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(subprocess, "run", lambda *a, **k: run(*a, **k, env=environment))
    monkeypatch.setattr(devices, "_working", {})
    return with_cards


def choose(device, python=None):
    warnings = []
    return [gpu.index for gpu in devices.choose_gpus(device, warnings.append, python)], warnings


def place(device="auto", processes=None):
    told = []
    job = SimpleNamespace(params=SimpleNamespace(device=device, processes=processes))
    job.tell = told.append
    return place_ranks(job), " ".join(event.message for event in told)


@pytest.mark.parametrize("card", FAULTS)
def test_auto_falls_back_from_a_card_that_runs_no_kernel_and_cuda_fails(machine, card):
    machine(card)
    chosen, [warning] = choose("auto")
    assert not chosen and warning.startswith("using the CPU") and FAULTS[card] in warning
    with pytest.raises(UserError, match='device "cuda" is not available') as raised:
        choose("cuda")
    assert FAULTS[card] in str(raised.value)


def test_a_card_that_hangs_is_left_out(machine, monkeypatch):
    machine("hang")
    monkeypatch.setattr(devices, "_PROBE_SECONDS", 0.1)
    assert "no answer in 0.1 s" in choose("auto")[1][0]


def test_good_cards_are_found_behind_bad_ones(machine):
    machine("P100", "H100", "crash", "H100")
    chosen, [warning] = choose("cuda")
    assert chosen == [1, 3] and warning.startswith("using cuda:1, cuda:3, because")
    assert choose("cuda:3") == ([3], [])
    assert devices.best_device(None) == "cuda:1"
    with pytest.raises(UserError, match="no kernel image"):
        choose("cuda:0")
    with pytest.raises(UserError, match="torch sees cuda:0, cuda:1, cuda:2, cuda:3"):
        choose("cuda:4")


def test_only_success_is_remembered_and_only_for_its_interpreter(machine, tmp_path):
    machine("crash")
    assert choose("auto")[0] == []
    machine("H100")
    assert choose("auto")[0] == [0]
    machine("crash")
    assert choose("auto")[0] == [0]
    (tmp_path / "other-python").symlink_to(sys.executable)
    assert choose("auto", str(tmp_path / "other-python"))[0] == []


@pytest.mark.parametrize(("cards", "device"), [((), "auto"), (("H100",), "cpu")])
def test_the_cpu_costs_no_process(machine, monkeypatch, cards, device):
    machine(*cards)
    monkeypatch.setattr(subprocess, "run", None)
    assert place(device, 3) == (("cpu", 3), "")


@pytest.mark.parametrize(
    ("before", "after"), [(None, "1,2"), ("7, 4, 5", "4,5"), ("GPU-a,GPU-b,GPU-c", "GPU-b,GPU-c")]
)
def test_ranks_see_only_the_good_cards(machine, before, after):
    machine("P100", "H100", "H100")
    os.environ.update({"CUDA_VISIBLE_DEVICES": before} if before else {})
    placed, told = place(processes=3)
    assert (placed, os.environ["CUDA_VISIBLE_DEVICES"]) == (("cuda", 2), after)
    assert "P100" in told and "GPUs for only 2" in told


@pytest.mark.parametrize(("card", "device"), [("H100", "cpu"), ("P100", "auto")])
def test_ranks_on_a_cpu_see_no_card(machine, card, device):
    machine(card)
    os.environ["CUDA_VISIBLE_DEVICES"] = "3"
    assert (place(device)[0], os.environ["CUDA_VISIBLE_DEVICES"]) == (("cpu", 1), "")


@pytest.mark.parametrize(("cards", "ranks"), [(("P100",), ("cpu", 2)), (["H100"] * 3, ("cuda", 2))])
def test_processes_is_kept_where_it_can_be(machine, cards, ranks):
    machine(*cards)
    assert place(processes=2)[0] == ranks


def test_doctor_judges_each_card(machine, project, monkeypatch):
    machine("P100", "H100")
    monkeypatch.setattr(doctor, "_extras", list)
    monkeypatch.setattr(doctor, "_ggml", lambda: doctor.Diagnosis("ggml", "ok", ""))
    checks = json.loads(project.cli("doctor", "--json", expect=1).stdout)["checks"]
    bad, good = (check for check in checks if check["subject"].startswith("cuda:"))
    assert bad["status"] == "fail" and FAULTS["P100"] in bad["detail"] and bad["advice"]
    assert (good["status"], good["detail"]) == ("ok", "H100, 16 GiB, capability 9.0")


def test_memory_is_freed_after_a_failure_too_but_only_where_a_gpu_was_chosen(machine, monkeypatch):
    freed = []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: freed.append(True))
    devices.free_gpu_memory()
    machine("H100")
    with pytest.raises(KeyboardInterrupt), devices.freeing_gpu_memory():
        choose("auto")
        raise KeyboardInterrupt
    assert freed == [True]


@pytest.mark.parametrize(
    ("setting", "read"),
    [
        (exact_float32, lambda: torch.backends.cudnn.allow_tf32),
        (without_onednn, lambda: torch.backends.mkldnn.enabled),
    ],
)
def test_a_setting_holds_until_the_last_of_overlapping_steps_ends(setting, read):
    assert read()
    setting.__enter__()
    with setting:
        setting.__exit__()  # The step that began first ends first.
        assert not read()
    assert read()


def test_a_step_that_starts_during_another_does_not_keep_its_thread_count():
    def on_new_thread(function):
        found = []
        thread = threading.Thread(target=lambda: found.append(function()))
        thread.start()
        thread.join()
        return found[0]

    with restoring_thread_count:
        before = torch.get_num_threads()
        on_new_thread(lambda: torch.set_num_threads(before + 1))
        on_new_thread(restoring_thread_count.__enter__)
    on_new_thread(restoring_thread_count.__exit__)
    assert on_new_thread(torch.get_num_threads) == before


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="an older torch")
def test_tf32_is_off_even_where_a_notebook_has_asked_for_it():
    operations = torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    with torch.backends.flags(fp32_precision="tf32"):
        with exact_float32:
            assert {each.fp32_precision for each in operations} == {"ieee"}
        assert {each.fp32_precision for each in operations} == {"tf32"}
    torch.backends.cuda.matmul.fp32_precision = "none"


@pytest.mark.cuda
def test_placing_ranks_leaves_no_cuda_context():
    code = (
        "import torch; from unittest.mock import Mock\n"
        "from voxrecipe.ops.training.launch.agent import place_ranks\n"
        "placed = place_ranks(Mock(params=Mock(device='auto', processes=1)))\n"
        "assert placed == ('cuda', 1) and not torch.cuda.is_initialized(), placed"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.cuda
def test_adamw_on_a_cpu_leaves_no_cuda_context():
    code = (
        "import torch; from unittest.mock import Mock\n"
        "from voxrecipe.ops.training.launch.agent import place_ranks\n"
        "place_ranks(Mock(params=Mock(device='cpu', processes=1)))\n"
        "(weight := torch.ones(1, requires_grad=True)).backward()\n"
        "torch.optim.AdamW([weight], fused=True).step()\n"
        "assert not torch.cuda.is_available() and not torch.cuda.is_initialized()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.cuda
def test_convolutions_on_a_gpu_keep_all_of_float32():
    signal, weights = torch.randn(8, 256, 512), torch.randn(256, 256, 7)
    expected, device = torch.conv1d(signal.double(), weights.double()), devices.best_device(None)
    with exact_float32:
        found = torch.conv1d(signal.to(device), weights.to(device)).cpu()
    # TF32 would be off by about 3e-4.
    assert (found - expected).norm() / expected.norm() < 3e-5
