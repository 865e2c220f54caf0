"""`voxrecipe doctor`: what this installation can do, and how to fix what it cannot."""

import platform
import shutil
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.metadata import PackageNotFoundError, requires, version
from typing import Literal

import msgspec

from voxrecipe.ops.families import FAMILIES
from voxrecipe.ops.models import devices
from voxrecipe.runner.api import Command, Console, available_cores, missing_extra, printable

_EXTRAS = {
    "vits": ("TTS", "TTS.tts.models.vits"),
    "onnx": ("onnx", "onnx"),
    "fetch": ("pyarrow", "aiohttp, pyarrow"),
    "s3": ("s3fs", "s3fs"),
    "gcs": ("gcsfs", "gcsfs"),
    "slurm": ("submitit", "submitit"),
    "mlflow": ("mlflow", "mlflow"),
    "wandb": ("wandb", "wandb"),
}
"""For each extra, its package and the module that must import."""

_PROBE_SECONDS = 300
_TORCH_PROBE = "import torch; print(torch.version.cuda or ''); print(torch.cuda.device_count())"


class Diagnosis(msgspec.Struct):
    subject: str
    status: Literal["ok", "note", "fail"]
    """A note is something absent that only some jobs need."""
    detail: str
    advice: str = ""


class _ProbeError(Exception):
    pass


def _probe(code: str) -> list[str]:
    """In a process of its own: a broken native library may crash instead of raising."""
    command = [sys.executable, "-c", code]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_PROBE_SECONDS)
    except subprocess.TimeoutExpired:
        raise _ProbeError(f"no answer in {_PROBE_SECONDS} s") from None
    if done.returncode:
        raise _ProbeError(done.stderr.strip().rpartition("\n")[2] or f"exit {done.returncode}")
    return done.stdout.splitlines()


def _libraries() -> Iterator[Diagnosis]:
    from packaging.requirements import Requirement

    yield Diagnosis("voxrecipe", "ok", version("voxrecipe"))
    yield Diagnosis("python", "ok", f"{platform.python_version()} on {platform.platform()}")
    for wanted in map(Requirement, requires("voxrecipe") or ()):
        if wanted.marker is not None:
            continue
        install = f'Run: pip install "{wanted}"'
        try:
            found = version(wanted.name)
        except PackageNotFoundError:
            yield Diagnosis(wanted.name, "fail", "not installed", install)
            continue
        if wanted.specifier.contains(found, prereleases=True):
            yield Diagnosis(wanted.name, "ok", found)
        else:
            yield Diagnosis(wanted.name, "fail", f"{found} is too old", install)


def _devices() -> Iterator[Diagnosis]:
    yield Diagnosis("cpu", "ok", f"{available_cores()} cores, {platform.machine()}")
    try:
        *_, cuda, seen = _probe(_TORCH_PROBE)
    except _ProbeError as error:
        advice = "Install the build of torch that suits this machine: https://pytorch.org"
        yield Diagnosis("devices", "fail", f"torch does not run: {error}", advice)
        return
    gpus = devices.probe_gpus(range(int(seen)))
    for gpu in gpus:
        if gpu.fault:
            yield Diagnosis(gpu.device, "fail", gpu.problem, devices.ADVICE)
        else:
            yield Diagnosis(gpu.device, "ok", gpu.description)
    if gpus:
        return
    if not shutil.which("nvidia-smi"):
        yield Diagnosis("gpu", "note", "none found, so training and tokenizing use the CPU")
    elif cuda:
        advice = f"Check CUDA_VISIBLE_DEVICES, and that `nvidia-smi` shows CUDA {cuda} or later."
        yield Diagnosis("gpu", "note", "there is an NVIDIA driver, but torch sees no GPU", advice)
    else:
        advice = "Install a CUDA build of torch: https://pytorch.org"
        yield Diagnosis("gpu", "note", "there is an NVIDIA driver, but torch is CPU-only", advice)


def _extras() -> Iterator[Diagnosis]:
    for extra, (package, module) in _EXTRAS.items():
        subject = f"extra {extra}"
        if problem := next(missing_extra(package, extra), None):
            yield Diagnosis(
                subject, "note", "not installed", f"A step that uses it {problem.message}"
            )
            continue
        try:
            _probe(f"import {module}")
            yield Diagnosis(subject, "ok", "installed")
        except _ProbeError as error:
            advice = "Reinstall the extra. torchaudio and torchcodec must match torch's build."
            yield Diagnosis(subject, "fail", f"{module} does not import: {error}", advice)


def _families() -> list[Diagnosis]:
    faults: list[str] = []
    found = Diagnosis("families", "ok", ", ".join(FAMILIES.load_all(faults.append)))
    return [found, *(Diagnosis("family", "fail", fault) for fault in faults)]


def _ggml() -> Diagnosis:
    from voxrecipe import cpp_check

    rebuild = "Reinstall voxrecipe on this machine, with a C++17 compiler."
    if not cpp_check.is_built():
        detail = "left out of this build, so verify and embed refuse to run"
        return Diagnosis("ggml", "note", detail, f"{rebuild} Leave VOXRECIPE_NO_CPP unset.")
    try:
        _probe("from voxrecipe import cpp_check; cpp_check.build_info()")
    except _ProbeError as error:
        return Diagnosis("ggml", "fail", f"does not load: {error}", rebuild)
    info = cpp_check.build_info()
    return Diagnosis("ggml", "ok", f"{info.ggml_version}, built for {' '.join(info.cpu_features)}")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: Namespace, console: Console) -> int:
    findings = [*_libraries(), *_devices(), *_extras(), *_families(), _ggml()]
    is_ok = all(finding.status != "fail" for finding in findings)
    if args.json:
        print(msgspec.json.format(msgspec.json.encode({"ok": is_ok, "checks": findings})).decode())
    else:
        for each in findings:
            print(printable(f"{each.status:<5} {each.subject:<16} {each.detail}"))
            if each.advice:
                print(f"{'':<22} {each.advice}")
    return 0 if is_ok else 1


COMMAND = Command("Report versions, devices, extras and the ggml build.", add_arguments, run)
