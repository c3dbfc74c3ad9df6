"""The workers' app. Each attempt leaves its own word of what it did, in the current folder."""

import asyncio
import json
from pathlib import Path

from dueline import App, RetryAfter, Run
from tests.chaos.history import NOTES, now_ms

app = App()


@app.handler()
async def work(job: dict, run: Run):
    _note("began", run)
    await asyncio.sleep(job["seconds"])
    if run.attempt <= job["failures"]:
        raise RetryAfter(1)
    _note("ended", run)


def _note(what, run):
    note = {"what": what, "task_id": run.task_id, "run_id": run.run_id, "attempt": run.attempt, "at_ms": now_ms()}
    with Path(NOTES).open("a") as notes:
        notes.write(json.dumps(note) + "\n")
