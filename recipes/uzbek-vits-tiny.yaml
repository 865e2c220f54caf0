# Try the whole of uzbek-vits in a minute on a CPU, with a model too small to learn to speak.
version: 1
name: uzbek-vits-tiny
vars:
  corpus: speakers/uz-male # A synthetic sample. For real speech: --set corpus=/data/mine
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
      model: {preset: tiny}
      processes: 2
      batch_size: 2
      max_steps: 30
      lr: 0.001
      log_every: 5
      checkpoint_every: 10
      test_sentences:
        - Assalomu alaykum.

  - id: onnx
    op: export
    with:
      checkpoint: ${steps.train.checkpoint}

  - id: check
    op: verify
    with:
      model: ${steps.onnx.model}
      checkpoint: ${steps.train.checkpoint}
