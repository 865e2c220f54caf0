"""Copies a training's parameters and metrics to MLflow or Weights & Biases.

A process of its own follows `metrics.jsonl`, so no tracker can fail a training or hold up a step.
Under Slurm it runs where the runner does, since a compute node may have no network.
"""
