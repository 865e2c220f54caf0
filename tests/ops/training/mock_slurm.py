"""Slurm's commands for one job at a time: `python mock_slurm.py STATE_FOLDER COMMAND ARGUMENTS`.

As under proctrack/cgroup, a signal goes to the task alone. The job's partition is a hidden one.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil


def sbatch(state, script):
    (state / "name").write_text(re.search(r"--job-name=(\S+)", Path(script).read_text())[1])
    names = {"JOB_ID": "7", "NTASKS": "1", "JOB_NUM_NODES": "1", "NODEID": "0", "PROCID": "0"}
    env = os.environ | {f"SLURM_{name}": value for name, value in names.items()}
    # With exec, the batch script's process is the task's.
    commands = Path(script).read_text().replace("\nsrun ", "\nexec srun ")
    with (state / "output").open("w") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        task = subprocess.Popen(["bash", "-c", commands], env=env, **streams)
    (state / "pid").write_text(str(task.pid))
    print("Submitted batch job 7")


def srun(state, *arguments):
    command = arguments[arguments.index("--output") + 2 :]
    os.execv(command[0], command)


def squeue(state, *arguments):
    if "--all" in arguments and _task(state, arguments):
        print("7 hidden voxrecipe R")


def scancel(state, *arguments):
    if task := _task(state, arguments):
        task.send_signal(signal.SIGTERM)


def _task(state, arguments):
    try:
        task = psutil.Process(int((state / "pid").read_text()))
        is_named = {"7", f"--name={(state / 'name').read_text()}"} & set(arguments)
        return task if is_named and task.status() != psutil.STATUS_ZOMBIE else None
    except (FileNotFoundError, psutil.NoSuchProcess):
        return None


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
