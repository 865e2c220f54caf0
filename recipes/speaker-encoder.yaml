# Train a small speaker encoder on folders of speakers, export it to GGUF, and prove it in C++.
version: 1
name: speaker-encoder
vars:
  corpus: speakers # A synthetic sample. For real speech: --set corpus=/data/mine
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
      eval_every: 50

  - id: tune
    op: optimize
    with:
      checkpoint: ${steps.train.best}
      data: ${steps.audio.dataset}
      processes: 2
      batch_size: 16
      crop_seconds: 1
      augment: true
      margin_type: angular
      max_steps: 50
      lr: 0.003
      schedule: cosine
      log_every: 10
      eval_every: 25

  - id: gguf
    op: export
    with:
      checkpoint: ${steps.tune.best} # If tuning did not help, the model that it began with.
      dtype: f16

  - id: check
    op: verify
    with:
      model: ${steps.gguf.model}
      checkpoint: ${steps.tune.best}
