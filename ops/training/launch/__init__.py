"""The processes of a training: the runner or a Slurm task starts an agent, and it the ranks."""
