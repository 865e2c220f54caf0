# Tune a published speaker encoder on your own people, and export it for sherpa-onnx on a phone.
version: 1
name: speaker-verification
vars:
  base: speechbrain/spkrec-ecapa-voxceleb # Or a folder of SpeechBrain's, WeSpeaker's or 3D-Speaker's.
  corpus: speakers # A synthetic sample. For real speech: --set corpus=/data/mine
  test: test-speakers # Other people, or at least other recordings. Set it along with corpus.
steps:
  - id: audio
    op: resample
    with: {input: "${vars.corpus}", sample_rate: 16000}

  - id: tune
    op: optimize
    with:
      checkpoint: ${vars.base}
      data: ${steps.audio.dataset}
      features: sherpa-onnx # The phone will make these, and not the published model's own.
      augment: true
      margin_type: angular
      batch_size: 32
      optimizer: adamw
      lr: 0.0001
      max_steps: 200
      warmup_steps: 20
      schedule: cosine
      eval_every: 200

  - id: phone
    op: export
    with: {checkpoint: "${steps.tune.best}", format: onnx, layout: sherpa-onnx, dtype: int8}

  - id: check
    op: verify
    with: {model: "${steps.phone.model}", checkpoint: "${steps.tune.best}"}

  - id: untuned
    op: evaluate
    with: {model: "${vars.base}", data: "${vars.test}"}

  - id: tuned
    op: evaluate
    with: {model: "${steps.phone.model}", data: "${vars.test}"}
