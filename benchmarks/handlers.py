import asyncio
import time

from dueline import App, Run

app = App()


@app.handler()
async def empty(_payload):
    pass


@app.handler()
async def lateness_ms(run: Run):
    return time.time() * 1000 - run.execute_at


@app.handler()
async def slow():
    await asyncio.sleep(0.1)
