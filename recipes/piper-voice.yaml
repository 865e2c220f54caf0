# Tune a published Piper voice on a few minutes of your speech, and export it for Piper again.
version: 1
name: piper-voice
vars:
  corpus: speakers/en-us-male # A synthetic sample. For real speech: --set corpus=/data/mine
  base: hf://rhasspy/piper-voices/en_US-ljspeech-medium
  language: en
  sample_rate: 16000 # Lowers this high voice towards a man's. For a woman's, 22050.
steps:
  - id: audio
    op: resample
    with:
      input: ${vars.corpus}
      sample_rate: ${vars.sample_rate}
      language: ${vars.language}
      trim_silence: true

  - id: tune
    op: optimize
    with:
      task: vits
      checkpoint: ${vars.base}
      data: ${steps.audio.dataset}
      model:
        sample_rate: ${vars.sample_rate}
      optimizer: {name: adamw, betas: [0.8, 0.99], weight_decay: 0}
      lr: 0.0001 # Higher rates cost an .onnx its words.
      schedule: linear
      warmup_steps: 10
      batch_size: 1
      max_steps: 300
      eval_every: 100

  - id: onnx
    op: export
    with:
      checkpoint: ${steps.tune.checkpoint}

  - id: check
    op: verify
    with:
      model: ${steps.onnx.model}
      checkpoint: ${steps.tune.checkpoint}

  - id: listen
    op: evaluate
    with:
      model: ${steps.onnx.model}
      data: ${steps.audio.dataset}
      max_sentences: 20
