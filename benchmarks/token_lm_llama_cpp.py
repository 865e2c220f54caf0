"""Whether llama.cpp reads and continues a prompt as transformers does, from our export.

    python benchmarks/token_lm_llama_cpp.py [CHECKPOINT MODEL.gguf]

Without arguments, it exports the tests' tiny model of each architecture, in f32.
`llama-tokenize` and `llama-completion` must be on the PATH: conda-forge's `llama.cpp` has both.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.ops.families.token_lm.support import EXPORTABLE, SENTENCES, save_token_model
from tests.support import Project, step

TOKENS = 48
SPEECH = re.compile(r"<\|speech_\w+\|>")
GREEDY = f"-n {TOKENS} --temp 0 -c 256 -fa off -ctk f32 -ctv f32 -t 1 -no-cnv --no-warmup".split()


def llama(program: str, file: Path, prompt: str, *options: str) -> bytes:
    command = [f"llama-{program}", "-m", str(file), "-p", prompt, *options]
    return subprocess.run(command, capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout


def compare(checkpoint: Path, file: Path) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    bos = [] if tokenizer.bos_token_id is None else [tokenizer.bos_token_id]
    results = []
    for sentence in SENTENCES:
        prompt = f"{sentence}<|speech_start|>"
        ids = bos + tokenizer.encode(prompt, add_special_tokens=False)
        same_prompt = json.loads(llama("tokenize", file, prompt, "--ids")) == ids
        expected = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=TOKENS)
        expected = expected[0, len(ids) :].tolist()
        # On a busy machine, llama.cpp may exit before its logger has printed the last tokens.
        options = (*GREEDY, "--special", "--no-display-prompt")
        found = max((llama("completion", file, prompt, *options) for _ in range(3)), key=len)
        spelt = "".join(tokenizer.convert_ids_to_tokens(expected))
        # Text tokens print otherwise than they are spelt. A wrong one would change what follows.
        ours, theirs = (SPEECH.findall(text) for text in (found.decode(errors="replace"), spelt))
        ending = "stops after" if spelt.endswith("<|speech_end|>") else "goes on for"
        print(
            f"{checkpoint.name}: same prompt {same_prompt}, same tokens {ours == theirs}, "
            f"{ending} {len(expected)}, {len(theirs)} of speech, {len(set(theirs))} distinct"
        )
        results += [same_prompt, ours == theirs]
    return all(results)


def compare_tiny_models(folder: Path) -> bool:
    project = Project(folder)
    for name in EXPORTABLE:
        save_token_model(folder / name, name, tie_word_embeddings=False)  # Or it only repeats.
        model = AutoModelForCausalLM.from_pretrained(folder / name)
        tokenizer = AutoTokenizer.from_pretrained(folder / name)
        # Longer rows make a random model choose speech, whose tokens print as they are spelt.
        end = tokenizer.convert_tokens_to_ids("<|speech_end|>")
        model.get_output_embeddings().weight.data[end : len(tokenizer)] *= 10
        model.save_pretrained(folder / name)
    project.write(*(step(name, "export", checkpoint=name, dtype="f32") for name in EXPORTABLE))
    project.run()
    results = [compare(folder / name, project.out / name / "model.gguf") for name in EXPORTABLE]
    return all(results)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(not compare(*map(Path, sys.argv[1:])))
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not compare_tiny_models(Path(temporary)))
