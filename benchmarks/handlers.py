import asyncio
import time

from dueline import App, Fail, Run

app = App()


@app.handler()
async def empty(_payload):
    pass


@app.handler()
def empty_def(_payload):
    pass


@app.handler()
async def lateness_ms(run: Run):
    return time.time() * 1000 - run.execute_at


@app.handler()
async def slow():
    await asyncio.sleep(0.1)


@app.handler()
async def span_ms(duration_ms: int):
    """Takes that long, and returns when it began and ended."""
    started_ms = time.time() * 1000
    await asyncio.sleep(duration_ms / 1000)
    return started_ms, time.time() * 1000


@app.handler()
async def count_results(run: Run):
    return len(run.results)


@app.handler()
async def give_up(_payload):
    raise Fail("no")
