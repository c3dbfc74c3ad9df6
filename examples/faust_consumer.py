"""A Faust agent that prints each execution, and schedules a follow-up for those that ask for one.

python examples/faust_consumer.py worker --without-web
"""

from collections.abc import AsyncIterable

from dueline import Execution
from dueline.faust import FaustApp

app = FaustApp("reminders")


@app.agent(app.executions())
async def remind(executions: AsyncIterable[Execution]) -> None:
    async for execution in executions:
        match execution.payload:
            case {"follow_up_s": int(delay_s)}:
                # An execution can come twice, and the key makes the second call change nothing.
                await app.scheduler.schedule(
                    f"{execution.task_id}-follow-up", delay=delay_s, idempotency_key=execution.run_id
                )
        print(f"Handled {execution.task_id}.")


if __name__ == "__main__":
    app.main()
