"""Turns off what our libraries would report or fetch unasked. Child processes inherit it."""

import os
import sys

_OPT_OUTS = {
    "GCSFS_NO_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",  # transformers and hf_xet obey it too.
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    # On a GPU, transformers would fetch compiled layers from the hub, and run them.
    "USE_HUB_KERNELS": "NO",
    "WANDB_ERROR_REPORTING": "false",
}


def opt_out() -> None:
    """A variable that the user has set stays as it is."""
    unset = {name: value for name, value in _OPT_OUTS.items() if name not in os.environ}
    os.environ.update(unset)
    # These two read their variable as they load, and a notebook may have loaded them already.
    if "ORT_DISABLE_TELEMETRY" in unset and (runtime := sys.modules.get("onnxruntime")):
        runtime.disable_telemetry_events()
    if "HF_HUB_DISABLE_TELEMETRY" in unset and "huggingface_hub.constants" in sys.modules:
        from huggingface_hub import constants

        constants.HF_HUB_DISABLE_TELEMETRY = True
