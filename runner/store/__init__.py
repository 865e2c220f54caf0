"""What the runner keeps: digests, outputs, per-item results, and results by their identity."""
