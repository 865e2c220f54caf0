# From long recordings, with or without their text, to one person's voice that Piper speaks.
version: 1
name: voice-from-recordings
vars:
  corpus: speakers/en-us-male # A synthetic sample. For real speech: --set corpus=/data/book.mp3
  speaker: null # If several people speak, the name of one, as the report gives it.
  like: null # Or a recording of that person alone.
  corrections: null # Your edited copy of the table that the step "text" writes.
  speaker_encoder: null # Null is CAM++, from the hub.
  language: en
  recognizer: openai/whisper-small
  base: hf://rhasspy/piper-voices/en_US-ljspeech-medium
  voice: my-voice # The file's name.
steps:
  - id: clips
    op: segment
    with:
      input: ${vars.corpus}
      language: ${vars.language}
      speaker_encoder: ${vars.speaker_encoder}
      max_duration: 10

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
      corrections: ${vars.corrections}
      speakers: ${vars.speaker}
      like: ${vars.like}
      speaker_encoder: ${vars.speaker_encoder}
      min_quality: 2 # Only what is plainly bad. The report plays clips on both sides.
      held_out: 0.1

  - id: audio
    op: resample
    with:
      input: ${steps.keep.dataset}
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
      data: ${steps.keep.held_out}
      recognizer: ${vars.recognizer}
      speaker_encoder: ${vars.speaker_encoder}
      language: ${vars.language}
      max_sentences: 20
