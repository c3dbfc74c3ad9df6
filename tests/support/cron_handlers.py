"""An app with a schedule, for the tests' workers."""

import asyncio
from pathlib import Path

from dueline import App, Retry, Run
from tests.support.notes import note

app = App()


@app.cron("* * * * * *", lease=3, retry=Retry(max_attempts=1))
async def beat(run: Run):
    """It hangs while the test keeps the file `hang`, and says so with the file `hanging`."""
    note(run)
    while Path("hang").exists():
        Path("hanging").touch()
        await asyncio.sleep(0.05)
