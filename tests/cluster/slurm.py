"""A SLURM of one node on loopback, in a folder of its own. It needs root."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

# The node claims more cores than it may have, so that a job can wait for its own workers.
_SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={top}/munge.socket,cred_expire=5
StateSaveLocation={top}/state
SlurmdSpoolDir={top}/spool
SlurmctldPidFile={top}/slurmctld.pid
SlurmdPidFile={top}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=64 RealMemory=256000
PartitionName=short Nodes=localhost Default=YES State=UP
"""


def is_available():
    return os.geteuid() == 0 and all(map(shutil.which, ["slurmctld", "slurmd", "munged"]))


@contextmanager
def server():
    """Yield the environment in which sbatch and its kin reach it."""
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        top.chmod(0o755)
        with ExitStack() as held:
            free = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
            ports = [each.getsockname()[1] for each in free]
        (top / "slurm.conf").write_text(_SETTINGS.format(top=top, ports=ports))
        (top / "munge.key").write_bytes(os.urandom(128))
        (top / "munge.key").chmod(0o600)
        environment = {"SLURM_CONF": str(top / "slurm.conf")}

        def start(*command):
            # The daemons listen at the address of the host's name, so they get another name.
            renamed = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh"]
            log = stack.enter_context((top / f"{command[0]}.out").open("w"))
            process = subprocess.Popen(
                [*renamed, *command], env=os.environ | environment, stdout=log, stderr=log
            )
            stack.callback(process.wait)
            stack.callback(process.terminate)

        def call(*command):
            done = subprocess.run(command, env=os.environ | environment, capture_output=True)
            return done.stdout.strip()

        files = (f"--{name}-file={top}/munge.{name}" for name in ("key", "pid", "seed"))
        start("munged", "--foreground", "--force", f"--socket={top}/munge.socket", *files)
        until((top / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        try:
            until(lambda: call("sinfo", "-h", "-o", "%t") == b"idle")
        except TimeoutError as error:
            error.add_note("".join(log.read_text() for log in top.glob("*.out")))
            raise
        stack.callback(until, lambda: not call("squeue", "-h"))
        stack.callback(call, "scancel", "--me")
        yield environment


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {seconds} seconds")
        time.sleep(0.02)
    return found
