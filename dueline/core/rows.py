"""What the changelog stores.

A value is a MessagePack array whose first element is its format. A later format appends fields, or keeps a
decoder for this one.
"""

from typing import Final, TypeVar

from msgspec import Raw, Struct, ValidationError, msgpack

from dueline.core.table import TASKS
from dueline_topics import Poll, State
from dueline_topics.private import Layout

FORMAT: Final = 1


class NewerFormat(Exception):
    """Stored data comes from a later version of dueline."""

    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(f"{what} has format {found}, and this version reads up to {known}; upgrade dueline")


class Receipt(Struct, array_like=True, frozen=True, gc=False):
    """The first answer to an idempotency key. `run_id` is None if the id was taken."""

    key: str
    digest: bytes
    at_ms: int
    run_id: str | None
    execute_at: int


class Row(Struct, array_like=True, frozen=True, gc=False, tag=FORMAT):
    """Everything about one id. Its timers are derived from it, so moving the row moves the whole task."""

    tenant: str
    task_id: str
    revision: int
    state: State
    queue: str
    priority: int
    execute_at: int
    start_within_ms: int | None
    run_id: str
    created_at: int
    updated_at: int
    forget_at: int | None
    receipts: tuple[Receipt, ...]
    traceparent: bytes | None
    payload: bytes


class Checkpoint(Struct, array_like=True, tag=FORMAT):
    """A partition's own state, written with every transaction that acts for it."""

    commands_topic_id: str = ""
    next_offset: int = 0
    now_ms: int = 0
    layout: Layout | None = None
    poll: Poll | None = None
    """What is left of a manual poll that spans cycles."""


Stored = TypeVar("Stored", Row, Checkpoint)

encode: Final = msgpack.Encoder().encode
ROW_DECODER: Final = msgpack.Decoder(Row)
CHECKPOINT_DECODER: Final = msgpack.Decoder(Checkpoint)


def decode(decoder: "msgpack.Decoder[Stored]", value: bytes) -> Stored:
    try:
        return decoder.decode(value)
    except ValidationError:
        found = msgpack.decode(msgpack.decode(value, type=list[Raw])[0], type=int)
        if found > FORMAT:
            raise NewerFormat("the changelog", found, FORMAT) from None
        raise


def row_key(tenant: str, task_id: str) -> bytes:
    return TASKS + f"{tenant}/{task_id}".encode()
