"""The models that judge audio: where there is speech, and what it says."""

DEFAULT_RECOGNIZER = "openai/whisper-small"
