"""The task `token-lm`: a Hugging Face causal language model learns speech tokens."""
