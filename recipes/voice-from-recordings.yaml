# From long recordings of one speaker, with or without their text, to a voice that Piper speaks.
version: 1
name: voice-from-recordings
vars:
  corpus: speakers/en-us-male # A synthetic sample. For real speech: --set corpus=/data/book.mp3
  language: en
  recognizer: openai/whisper-small
  base: hf://rhasspy/piper-voices/en_US-ljspeech-medium
  sample_rate: 22050 # This base is a high voice. For a man's, 16000 lowers it.
steps:
  - id: clips
    op: segment
    with:
      input: ${vars.corpus}
      language: ${vars.language}
      max_duration: 10

  - id: text
    op: transcribe
    with:
      data: ${steps.clips.dataset}
      recognizer: ${vars.recognizer}
      language: ${vars.language}

  - id: audio
    op: resample
    with:
      input: ${steps.text.dataset}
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
      recognizer: ${vars.recognizer}
      max_sentences: 20
