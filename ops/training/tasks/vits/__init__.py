"""Task `vits`: the model, losses and tokenizer of coqui-tts, on our loop."""
