"""The models that judge audio: where there is speech, what it says, whose it is, and how clean."""

DEFAULT_RECOGNIZER = "openai/whisper-small"
