# Train a small speaker encoder on folders of speakers, export it to GGUF, prove it and score it.
version: 1
name: speaker-encoder
vars:
  corpus: speakers # A synthetic sample. For real speech: --set corpus=/data/mine
  test: test-speakers # Clips that are not trained on. Set it along with corpus.
steps:
  - id: audio
    op: resample
    with: {input: "${vars.corpus}", sample_rate: 24000}

  - id: train
    op: train-ddp
    with:
      task: speaker-encoder
      data: ${steps.audio.dataset}
      model: {channels: 128, embedding_dim: 192} # Leave out for the Qwen3-TTS size.
      processes: 2
      batch_size: 16
      crop_seconds: 1
      augment: true # Random level, noise, room, speed and masks.
      margin_type: angular
      margin_warmup_steps: 100
      optimizer: aurora-adafactor # In so few steps, AdamW learns little from augmented crops.
      max_steps: 200
      warmup_steps: 20
      schedule: cosine
      log_every: 10
      held_out: 0.2
      eval_every: 200 # Only at the end: so few held-out clips could not choose among steps.

  - id: gguf
    op: export
    with:
      checkpoint: ${steps.train.checkpoint}
      dtype: f16

  - id: check
    op: verify
    with:
      model: ${steps.gguf.model}
      checkpoint: ${steps.train.checkpoint}

  - id: score
    op: evaluate
    with:
      model: ${steps.gguf.model}
      data: ${vars.test}
