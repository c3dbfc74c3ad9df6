"""The records that dueline's own processes write to the command topic."""

from typing import Annotated

from msgspec import Meta, Struct

from dueline_topics.commands import Milliseconds, Name, QueueCommand, TaskCommand
from dueline_topics.limits import WINDOW_MAX

_Position = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]


class _Private(Struct, tag_field="type", forbid_unknown_fields=True, omit_defaults=True):
    pass


class Tick(_Private, tag="tick"):
    """Brings the broker's time into the log. `token` and `sent_ms` mean something only to the sender."""

    token: str = ""
    sent_ms: Milliseconds = 0


class Layout(_Private, tag="layout"):
    """How many partitions share the tasks, and how many did before the last resize."""

    previous: _Count
    count: _Count


class Forwarded(_Private, tag="forwarded"):
    """A command on its way to its task's partition, with where and when it was first appended."""

    partition: _Position
    offset: _Position
    appended_ms: Milliseconds
    command: TaskCommand | QueueCommand


class Window(_Private, tag="window"):
    """From the worker that holds this partition of a queue's offers: how many it wants on offer at once."""

    queue: Name
    size: Annotated[int, Meta(ge=1, le=WINDOW_MAX)]


class QueuePaused(_Private, tag="queue_paused"):
    """From partition 0, which puts a queue's pauses and resumes in one order for all."""

    queue: Name
    is_paused: bool


Private = Tick | Layout | Forwarded | Window | QueuePaused
