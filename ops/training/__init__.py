"""One training loop for every task, and what launches, watches and resumes it.

`session.train` runs in the runner's process: it has the task check its data and make a `Plan`,
settles what to resume, and starts an elastic agent on each machine. The agent starts the ranks,
and each rank runs `loop.Loop` on the plan's `Task`.
"""
