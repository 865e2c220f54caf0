# Train a single-speaker Uzbek VITS voice on every GPU that works; run it again to resume.
version: 1
name: uzbek-vits
vars:
  corpus: speakers/uz-male # A synthetic sample, too small for this. Use: --set corpus=/data/mine
steps:
  - id: audio
    op: resample
    with:
      input: ${vars.corpus}
      sample_rate: 22050
      language: uz
      trim_silence: true

  - id: train
    op: train-ddp
    with:
      task: vits
      data: ${steps.audio.dataset}
      model: {preset: medium, text_cleaner: multilingual_cleaners}
      epochs: 1000
      batch_size: 16 # For each GPU.
      eval_batch_size: 8
      held_out: 0.1
      precision: auto # fp16 on a T4.
      log_every: 50
      checkpoint_every: 1000
      keep_checkpoints: 3
      test_sentences:
        - Assalomu alaykum, bugun havo juda yaxshi.
        - O'zbekiston go'zal va mehmondo'st o'lka.

  - id: onnx
    op: export
    with:
      checkpoint: ${steps.train.checkpoint}
      name: uz_UZ-mine-medium

  - id: check
    op: verify
    with:
      model: ${steps.onnx.model}
      checkpoint: ${steps.train.checkpoint}
