"""Each attempt leaves a line in `attempts.log`, in the current folder."""

import os
from pathlib import Path


def note(run, what="began"):
    with Path("attempts.log").open("a") as log:
        log.write(f"{what} {run.task_id} {run.attempt} {os.getppid()}\n")


def noted(what="began"):
    """The task, attempt and worker's process id of each."""
    lines = Path("attempts.log").read_text().splitlines() if Path("attempts.log").exists() else []
    return [(task_id, int(attempt), int(pid)) for kind, task_id, attempt, pid in map(str.split, lines) if kind == what]
