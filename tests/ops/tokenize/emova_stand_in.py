"""Remote code with EMOVA's `encode` interface. A clip's name tells it how to misbehave."""

import os
import time
import wave

import torch
from transformers import PretrainedConfig, PreTrainedModel


class StandInConfig(PretrainedConfig):
    model_type = "EMOVASpeechTokenizer"


class StandIn(PreTrainedModel):
    config_class = StandInConfig

    def __init__(self, config):
        super().__init__(config)
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.post_init()

    def encode(self, wav_path):
        print("The real model chatters on standard output too.")
        with open(os.environ["STAND_IN_CALLS"], "a") as calls:
            print(os.getpid(), file=calls)
        name = os.path.basename(wav_path)
        if "STAND_IN_BROKEN" in os.environ or name.startswith("raises"):
            raise RuntimeError("no backend")
        if name.startswith("dies"):
            os._exit(3)
        if name.startswith("stalls"):
            time.sleep(3600)
        with wave.open(wav_path) as wav:
            codes = [wav.getframerate() // 100, wav.getnframes() // 100, 4095]
        if name.startswith("tensor"):
            return torch.tensor([codes], dtype=torch.int32)
        return "".join(f"<|speech_{code}|>" for code in codes)
