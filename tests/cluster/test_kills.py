"""Whatever is killed, and whenever, nothing is lost and the rerun gives the same bits.

STREAMPCA_TEST_KILLS=50 runs the long version.
"""

import os
import random
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

import streampca
from tests.cluster import jobs
from tests.cluster.jobs import litter, published
from tests.cluster.processes import dask_cluster
from tests.support import contents

VICTIMS = ["job", "worker", "scheduler", "job on a cluster", "job"]
# At most about so many events. A moment that a job never reaches is drawn again, earlier.
PHASES = {"fit": 40, "save": 60, "score": 36, "publish": 16}


@pytest.mark.parametrize("seed", range(int(os.environ.get("STREAMPCA_TEST_KILLS", 5))))
def test_a_kill_at_a_random_moment(small_tasks, tmp_path_factory, seed):
    draw, victim = random.Random(seed), VICTIMS[seed % len(VICTIMS)]
    name, phase = list(jobs.JOBS)[seed % len(jobs.JOBS)], list(PHASES)[seed % len(PHASES)]
    job = jobs.job(name)
    streampca.run(job | {"pca": job["pca"] | {"whiten": True}, "state": None})
    old = published("m.pca"), published("s.")
    shutil.copytree("out", "old")

    def start_again():
        for folder in ("out", "state"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree("old", "out")

    streampca.run(job)
    new = published("m.pca"), published("s.")
    assert old[0] != new[0] and old[1] != new[1]  # noqa: PT018

    with ExitStack() as stack:
        compute, pid, event = {"checkpoint_seconds": 0.01}, 0, PHASES[phase]
        if victim != "job":
            cluster = stack.enter_context(dask_cluster(tmp_path_factory.mktemp("dask")))
            compute["scheduler"] = cluster.file
            pids = {"worker": draw.choice(cluster.workers).pid, "scheduler": cluster.scheduler.pid}
            pid = pids.get(victim, 0)
        while not Path("signalled").exists():
            start_again()
            event = draw.randint(1, event)
            done = jobs.signalled(job, phase, event, signal.SIGKILL, pid, **compute)
        print(f"Killed the {victim} of {name} at event {event} of {phase}\n{done.stderr}")

        assert "Traceback" not in done.stderr
        assert done.returncode in {"worker": [0], "scheduler": [0, 1]}.get(
            victim, [-signal.SIGKILL]
        )
        assert published("m.pca") in (old[0], new[0])
        # Between its two renames, a folder waits whole for the next run to put it back.
        aside = (contents(folder) for folder in Path("out").glob(".*/old"))
        output = list((published("s.") or next(aside)).values())
        assert output in (list(old[1].values()), list(new[1].values()))

        if done.returncode:  # Workers that outlived the job may still be writing meanwhile.
            streampca.run(job)
    assert (published("m.pca"), published("s.")) == new
    assert not litter()
