"""What passes between the runner and an op. Ops import it through `voxrecipe.runner.api`."""
