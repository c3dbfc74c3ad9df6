"""A task that is scheduled if and only if a database transaction commits.

The command is stored in that transaction, and a relay submits it afterwards. If the relay dies between submitting and
deleting, it submits again, and the idempotency key makes that harmless.
"""

import json
import logging
import sqlite3
from datetime import UTC, datetime, timedelta

from dueline import App

SCHEMA = """
create table orders (id integer primary key);
create table outbox (id integer primary key, command text not null);
"""

app = App()


@app.handler()
def ask_for_review(order_id: int) -> str:
    return f"asked about order {order_id}"


def place_order(database: sqlite3.Connection, order_id: int) -> None:
    when = datetime.now(UTC) + timedelta(days=7)
    name = f"review-{order_id}"
    command = ask_for_review.command(order_id, task_id=name, execute_at=when, idempotency_key=name)
    with database:
        database.execute("insert into outbox (command) values (?)", [json.dumps(command)])
        database.execute("insert into orders values (?)", [order_id])


def relay(database: sqlite3.Connection) -> int:
    """Returns how many commands it passed on. If it raises, call it again."""
    rows = database.execute("select id, command from outbox order by id limit 1000").fetchall()
    for reply in app.client.submit(json.loads(command) for _, command in rows):
        if not reply:
            logging.error("A stored command was refused: %s", reply.message)
    with database:
        database.executemany("delete from outbox where id = ?", [(row_id,) for row_id, _ in rows])
    return len(rows)
