# Encode speech with Mimi, teach a small language model its tokens, and export it for llama.cpp.
# Hear it: voxrecipe speak runs/speech-lm/tune/best "Good morning."
version: 1
name: speech-lm
vars:
  corpus: speakers                    # --set corpus=/data/mine
  model: HuggingFaceTB/SmolLM2-135M   # a Llama, Qwen2 or Qwen3 model: a hub id or a folder
steps:
  - id: tokens
    op: tokenize
    with:
      data: ${vars.corpus}
      tokenizer: kyutai/mimi
      num_codebooks: 8                # enough for `voxrecipe decode` to sound like the speaker
  - id: tune
    op: optimize
    with:
      task: token-lm
      checkpoint: ${vars.model}
      data: ${steps.tokens.tokens}
      batch_size: 2
      max_steps: 4                    # sized for a CPU and the sample corpus
      log_every: 1
  - id: gguf
    op: export
    with:
      checkpoint: ${steps.tune.best}
  - id: check
    op: verify
    with:
      model: ${steps.gguf.model}
      checkpoint: ${steps.tune.best}
      complete: true
