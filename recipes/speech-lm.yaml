# Encode speech with Mimi, then teach a small language model to predict its tokens.
# Hear it: voxrecipe speak runs/speech-lm/tune/best "Good morning."
version: 1
name: speech-lm
vars:
  corpus: speakers              # --set corpus=/data/mine
  model: distilbert/distilgpt2  # any causal language model: a hub id or a folder
steps:
  - id: tokens
    op: tokenize
    with:
      data: ${vars.corpus}
      tokenizer: kyutai/mimi
      num_codebooks: 8          # enough for `voxrecipe decode` to sound like the speaker
  - id: tune
    op: optimize
    with:
      task: token-lm
      checkpoint: ${vars.model}
      data: ${steps.tokens.tokens}
      lr: 0.001
      warmup_steps: 5
      processes: 2
      batch_size: 2
      max_steps: 20             # sized for a CPU and the sample corpus
      log_every: 5
      eval_every: 10
