"""Serve a model's `encode(wav_path)` from another interpreter: `emova_worker.py FOLDER DEVICE`.

Each line of standard input is a path in JSON. Each line of standard output is a JSON object with
`codes` or `error`; the first, sent once the model is loaded, has no codes. This runs where
voxrecipe is not installed, so it imports nothing of it.
"""

import gc
import json
import os
import queue
import re
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

_TOKEN = re.compile(r"<\|speech_(\d+)\|>")


def main(folder: str, device: str) -> None:
    # The model prints as it pleases, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    model = None

    def load() -> "list[int]":
        nonlocal model
        from transformers import AutoModel

        model = AutoModel.from_pretrained(folder, trust_remote_code=True).float().eval().to(device)
        if not hasattr(model, "encode"):
            raise TypeError(f"{type(model).__name__} is no speech tokenizer: it has no encode()")
        return []

    print(_reply(load), file=replies, flush=True)
    while True:
        print(_reply(lambda: _encode(model, requests.get())), file=replies, flush=True)


def _listen(requests: "queue.SimpleQueue[str]") -> None:
    # A buffered reader's lock, held by this thread, would abort an interpreter that exits.
    with open(0, "rb", buffering=0) as pipe:
        for line in pipe:
            requests.put(json.loads(line))
    os._exit(0)  # voxrecipe is gone. Free the GPU, even if the model is stuck.


def _encode(model: Any, path: str) -> "list[int]":
    import torch

    with torch.no_grad():
        result = model.encode(path)
    if not isinstance(result, str):
        return [int(code) for code in torch.as_tensor(result).flatten().tolist()]
    if _TOKEN.sub("", result).strip():
        raise ValueError(f"expected <|speech_N|> tokens, got {result[:60]!r}")
    return [int(code) for code in _TOKEN.findall(result)]


def _reply(action: "Callable[[], list[int]]") -> str:
    try:
        return json.dumps({"codes": action()})
    except Exception as error:
        traceback.print_exc()
        return json.dumps({"error": f"{type(error).__name__}: {error}"})


if __name__ == "__main__":
    # The modules beside this script must not shadow the model's own.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    gc.set_threshold(100_000)  # Frequent collections would slow the imports by a third.
    main(*sys.argv[1:])
