"""An agent's process: `python -m ... PARENT_PID JOB_FOLDER ENDPOINT`, in a scratch folder."""

import gc
import os
import signal
import sys
from pathlib import Path

from voxrecipe.ops.training.launch.local import STOP_SIGNALS

if __name__ == "__main__":
    # Elastic's handlers would kill ranks that are saving, so the agent polls for these instead.
    # Threads inherit the mask, and imports start threads.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    gc.disable()  # Collecting while torch is imported costs half a second, and frees nothing.
    from voxrecipe.ops.training.launch import agent

    parent, folder, endpoint = sys.argv[1:]
    # Nobody need wait for torch to tear itself down.
    os._exit(agent.main(int(parent), Path(folder), endpoint))
