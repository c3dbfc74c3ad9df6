"""An app such as someone on call would meet."""

import time
from pathlib import Path

from dueline import App, Retry, Run

app = App()
ONCE = Retry(max_attempts=1)


@app.handler(retry=ONCE, timeout=30)
def charge(booking: int, note: str | None = None):
    if not Path("mended").exists():
        raise (ConnectionError if booking % 4 else KeyError)(f"booking {booking}\nand a second line")


@app.handler(retry=ONCE)
def settle():
    charge(1)


@app.handler(queue="mail")
def remind(booking: int):
    time.sleep(0.03)


@app.handler()
def export(run: Run):
    run.progress(3, of=10)
    while not run.stopping:
        time.sleep(0.02)
    raise InterruptedError("stopped half way")
