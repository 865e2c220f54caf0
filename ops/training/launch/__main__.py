"""An agent's process: `python -m ... PARENT_PID`. It runs the requests on its standard input."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # Collecting while torch is imported costs half a second, and frees nothing.
    from voxrecipe.ops.training.launch import agent

    gc.freeze()
    gc.enable()
    os._exit(agent.serve(int(sys.argv[1])))  # Nobody need wait for torch to tear itself down.
