"""Runs the command line, and sends a signal at the Nth event of one phase of the job.

python victim.py PHASE N SIGNAL PID ARGUMENTS...    A PID of 0 means this process.
"""

import os
import sys
import threading
import time
from pathlib import Path

from streampca.cli import main
from streampca.core import sizes
from streampca.execution.journal import Journal
from streampca.job import running
from streampca.job.results import Claims

FILE_EVENTS = ("open", "os.rename", "os.remove", "os.chmod")
phase, left, number, pid = sys.argv[1], *map(int, sys.argv[2:5])
del sys.argv[1:5]
now = "fit"


def event(kind):
    global left
    if kind == phase and (left := left - 1) == 0:
        os.close(os.open("signalled", os.O_CREAT))
        os.kill(pid or os.getpid(), number)


def before(owner, name, act):
    usual = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: (act(), usual(*args, **kwargs))[1])


def enter(name):
    global now
    now = name


def node_finished():
    time.sleep(0.003)  # So that a small job lasts through several saves.
    event(now)


def watch(name, arguments):
    if name in FILE_EVENTS and Path(str(arguments[0])).suffix not in (".py", ".pyc"):
        if threading.current_thread().name == "streampca-save":
            event("save")
        elif now == "publish":
            event(now)


sizes._TASK_BYTES = 0
if left % 2 and "scheduler" in Path("job.json").read_text():
    import streampca.execution.cluster

    streampca.execution.cluster._FEW_THREADS = 0  # The workers merge, as on a large cluster.
before(Journal, "keep", node_finished)
before(running.Rows, "score", lambda: enter("score"))
before(Claims, "publish", lambda: enter("publish"))
sys.addaudithook(watch)
main()
