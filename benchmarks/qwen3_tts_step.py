"""A LoRA step of Qwen3-TTS on 10 s of speech, at the 0.6B model's sizes with random weights.

    make build/qwen-tts/.installed
    python benchmarks/qwen3_tts_step.py FOLDER [STEPS] [--device cuda]

It writes the model into FOLDER, and times ours and a plain loop over `qwen-tts`'s model, each in
its own process. Both have PEFT's rank 16, gradient checkpointing, float32 weights and AdamW. On a
GPU both use autocast, in the type that `precision: auto` takes.
"""

import argparse
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import torch
from torch.nn import functional

ROOT = Path(__file__).resolve().parents[1]
ORACLE_PATH = f"{ROOT}/build/qwen-tts:{ROOT}/tests/ops/families/qwen3_tts"
torch.manual_seed(0)
TEXT, FRAMES, SPEAKER = torch.randint(256, (35,)), torch.randint(2048, (125, 16)), torch.randn(1024)


def make(folder):
    import oracle
    from transformers.modeling_utils import no_init_weights

    stack = {"hidden_size": 1024, "intermediate_size": 3072, "head_dim": 128}
    stack |= {"num_attention_heads": 16, "num_key_value_heads": 8}
    text = {"text_vocab_size": 151936, "text_hidden_size": 2048}
    config = oracle.model_config(oracle.write_tokenizer(folder), 2048, **stack, **text)
    talker = config["talker_config"]
    talker["num_hidden_layers"], talker["rope_scaling"]["mrope_section"] = 28, [24, 20, 20]
    talker["code_predictor_config"] |= stack | {"num_hidden_layers": 5}
    config["speaker_encoder_config"] = {"enc_dim": 1024}
    decoder = {"hidden_size": 512, "intermediate_size": 1024, "codebook_dim": 512, "head_dim": 64}
    encoder = {"codebook_size": 2048, "num_semantic_quantizers": 1}
    codec = oracle.codec_config() | {"encoder_config": encoder, "decoder_config": decoder}
    with no_init_weights():
        oracle.write_model(folder, config, codec)


def ours(folder, device):
    from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
    from voxrecipe.ops.families.qwen3_tts.task import TalkerSetup, TalkerTask
    from voxrecipe.ops.training.params import LoraParams
    from voxrecipe.ops.training.provenance import FOREIGN
    from voxrecipe.ops.training.task import on_device

    base = ModelFolder.locate(str(folder), None)
    voices = {"language": "english", "vectors": {}, "references": {}}
    setup = TalkerSetup(base=base, lora=LoraParams(), provenance=FOREIGN, **voices)
    task = TalkerTask(setup, device)
    prompt = base.prompter().prompt(TEXT.tolist(), SPEAKER, "english", streaming=False)
    batch = on_device(task.collate([(prompt, FRAMES)]), device)
    batch |= {"frames_weight": 1, "targets_weight": 1}
    return task.model, lambda: task.parts["model"].losses(batch)["loss"]


def plain(folder, device):
    from peft import LoraConfig, inject_adapter_in_model
    from qwen_tts import Qwen3TTSModel

    tts = Qwen3TTSModel.from_pretrained(str(folder), dtype=torch.float32)
    talker, ids, config = tts.model.talker, tts.model.config, tts.model.config.talker_config
    predictor = talker.code_predictor
    inject_adapter_in_model(LoraConfig(r=16, lora_alpha=32, target_modules=r".*_proj"), talker)
    for stack in (talker.model, predictor.model):
        stack.gradient_checkpointing_enable({"use_reentrant": False})
    role = tts._tokenize_texts(["<|im_start|>assistant\n"])[0][0].tolist()
    pad, spoken = ids.tts_pad_token_id, [ids.tts_bos_token_id, *TEXT.tolist(), ids.tts_eos_token_id]
    text = torch.tensor([*role, *[pad] * 5, *spoken, *[pad] * (1 + len(FRAMES))])
    think = [config.codec_think_id, config.codec_think_bos_id]
    think += [config.codec_language_id["english"], config.codec_think_eos_id]
    waiting = [*[config.codec_pad_id] * len(spoken), config.codec_bos_id]
    tables = [talker.model.codec_embedding, *predictor.model.codec_embedding]
    text, frames, speaker = (each.to(device) for each in (text, FRAMES, SPEAKER))

    def loss():
        codes = torch.stack([table(c) for table, c in zip(tables, frames.T, strict=True)], 1)
        codec = [
            speaker.new_zeros(3, len(speaker)),
            tables[0](text.new_tensor(think)),
            speaker[None],
        ]
        codec += [tables[0](text.new_tensor(waiting)), codes.sum(1)]
        inputs = talker.text_projection(talker.model.text_embedding(text)) + torch.cat(codec)
        output = talker.model(inputs_embeds=inputs[None], use_cache=False)
        hidden = output.last_hidden_state[0, -len(frames) - 1 :]
        labels = torch.cat([frames[:, 0], text.new_tensor([config.codec_eos_token_id])])
        given = torch.cat([hidden[:-1, None], codes[:, :-1]], 1)
        states = predictor.model(inputs_embeds=given, use_cache=False).last_hidden_state
        rest = torch.stack([head(states[:, n]) for n, head in enumerate(predictor.lm_head, 1)], 1)
        first = functional.cross_entropy(talker.codec_head(hidden), labels)
        return first + 0.3 * functional.cross_entropy(rest.flatten(0, 1), frames[:, 1:].flatten())

    return talker.to(device), loss


def measure(side, folder, steps, device):
    model, loss = side(folder, device)
    optimizer = torch.optim.AdamW([p for p in model.train().parameters() if p.requires_grad], 1e-4)
    is_gpu = device.type == "cuda"
    is_fp16 = is_gpu and torch.cuda.get_device_capability()[0] < 8
    scaler = torch.amp.GradScaler(device.type, enabled=is_fp16)
    clock, unit = (time.perf_counter, "s") if is_gpu else (time.process_time, "CPU s")
    for _ in range(steps):
        started = clock()
        with torch.autocast(device.type, torch.float16 if is_fp16 else torch.bfloat16, is_gpu):
            value = loss()
        scaler.scale(value).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        value, seconds = value.item(), clock() - started  # Reading it waits for the whole step.
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peak = (torch.cuda.max_memory_allocated() if is_gpu else resident) / 1e9
        print(f"{side.__name__}: loss {value:.4f}, {seconds:.2f} {unit}, peak {peak:.1f} GB")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("steps", type=int, nargs="?", default=3)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job == "make":
        make(args.folder)
    elif args.job:
        side = {"ours": ours, "plain": plain}[args.job]
        measure(side, args.folder, args.steps, torch.device(args.device))
    else:
        is_made = Path(args.folder, "speech_tokenizer", "model.safetensors").exists()
        for job in ["make", "ours", "plain"][is_made:]:
            env = os.environ | ({} if job == "ours" else {"PYTHONPATH": ORACLE_PATH})
            subprocess.run([sys.executable, *sys.argv, "--job", job], env=env, check=True)


if __name__ == "__main__":
    main()
