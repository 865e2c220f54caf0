# From recordings to a tuned Qwen3-TTS that llama.cpp speaks. It needs a GPU.
# It has not been run on the published weights: see docs/qwen3-tts.md.
version: 1
name: qwen3-tts
vars:
  corpus: speakers/en-us-male # A synthetic sample. For real speech: --set corpus=/data/book.mp3
  speaker: null # To keep one of several people, their name as the report gives it.
  language: en
  recognizer: openai/whisper-small
  speaker_encoder: null # Null is CAM++, from the hub.
  base: Qwen/Qwen3-TTS-12Hz-0.6B-Base
steps:
  - id: clips
    op: segment
    with:
      input: ${vars.corpus}
      language: ${vars.language}
      speaker_encoder: ${vars.speaker_encoder}
      max_duration: 15

  - id: text
    op: transcribe
    with:
      data: ${steps.clips.dataset}
      recognizer: ${vars.recognizer}
      language: ${vars.language}

  - id: keep
    op: select
    with:
      input: ${steps.text.dataset}
      speakers: ${vars.speaker}
      held_out: 0.1

  - id: tokens
    op: tokenize
    with:
      data: ${steps.keep.dataset}
      tokenizer: ${vars.base}

  - id: tune
    op: optimize
    with:
      task: qwen3-tts
      checkpoint: ${vars.base}
      data: ${steps.tokens.tokens}
      language: ${vars.language}
      on_error: skip # A clip in which the recognizer heard no words.
      optimizer: adamw
      batch_size: 2 # The sample corpus is small. With more speech, raise it.
      schedule: cosine
      warmup_steps: 20
      max_steps: 500
      eval_every: 50

  - id: gguf
    op: export
    with:
      checkpoint: ${steps.tune.best}
      dtype: q8_0

  - id: check
    op: verify
    with:
      model: ${steps.gguf.model}
      checkpoint: ${steps.tune.best}
      complete: true

  - id: listen
    op: evaluate
    with:
      model: ${steps.tune.best}
      data: ${steps.keep.held_out}
      recognizer: ${vars.recognizer}
      speaker_encoder: ${vars.speaker_encoder}
      language: ${vars.language}
      max_sentences: 20
