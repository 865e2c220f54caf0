# Tune a published Piper voice on a few minutes of your speech, and export it for Piper again.
version: 1
name: piper-voice
vars:
  corpus: speakers/en-us-male # A synthetic sample. For real speech: --set corpus=/data/mine
  base: hf://rhasspy/piper-voices/en_US-ljspeech-medium
  language: en
  voice: my-voice # The file's name.
steps:
  - id: audio
    op: resample
    with:
      input: ${vars.corpus}
      language: ${vars.language}
      trim_silence: true

  - id: tune
    op: optimize
    with:
      task: vits
      checkpoint: ${vars.base}
      data: ${steps.audio.dataset}

  - id: onnx
    op: export
    with:
      checkpoint: ${steps.tune.best}
      name: ${vars.voice}

  - id: check
    op: verify
    with:
      model: ${steps.onnx.model}
      checkpoint: ${steps.tune.best}

  - id: listen
    op: evaluate
    with:
      model: ${steps.onnx.model}
      data: ${steps.audio.dataset}
      max_sentences: 20
