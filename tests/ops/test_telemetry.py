"""Each library's own switch is the oracle. No test lets one run with its telemetry on."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.slow

IS_OFF = {
    "gcsfs": "import gcsfs.telemetry.manager as m; assert not m.UsageMetricsTracker().is_enabled()",
    "huggingface_hub": "from huggingface_hub.utils import build_hf_headers as headers\n"
    "assert 'torch' not in headers()['user-agent']",
    "mlflow": "assert os.environ['MLFLOW_DISABLE_TELEMETRY']\n"
    "from mlflow.telemetry.utils import is_telemetry_disabled; assert is_telemetry_disabled()",
    "wandb": "assert os.environ['WANDB_ERROR_REPORTING']\n"
    "from wandb.env import error_reporting_enabled; assert not error_reporting_enabled()",
}


def run(code, home, **variables):
    """In a bare environment, since this process has opted out, and MLflow does so under pytest."""
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **variables}
    command = [sys.executable, "-c", f"import os\n{code}"]
    subprocess.run(command, env=environment, cwd=home, check=True)


@pytest.mark.parametrize("library", IS_OFF)
def test_a_library_finds_its_telemetry_off(tmp_path, library):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    run(f"import voxrecipe.ops\n{IS_OFF[library]}", tmp_path)


def test_a_child_process_inherits_it_and_the_user_s_own_choice_stays(tmp_path):
    child = 'test "$ORT_DISABLE_TELEMETRY $WANDB_ERROR_REPORTING" = "1 true"'
    code = f"import voxrecipe.ops; assert not os.system({child!r})"
    run(code, tmp_path, WANDB_ERROR_REPORTING="true")


def test_libraries_that_a_notebook_loaded_first_are_told_too(tmp_path):
    code = f"""
from unittest.mock import patch
import huggingface_hub.constants, onnxruntime
del os.environ["ORT_DISABLE_TELEMETRY"]
real = onnxruntime.disable_telemetry_events
with patch("onnxruntime.disable_telemetry_events", wraps=real) as disable:
    import voxrecipe.ops
disable.assert_called_once()
{IS_OFF["huggingface_hub"]}
"""
    run(code, tmp_path, ORT_DISABLE_TELEMETRY="1")
