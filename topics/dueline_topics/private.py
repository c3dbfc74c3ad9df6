"""The records that agents write to the command topic for themselves and for each other."""

from typing import Annotated

from msgspec import Meta, Struct

from dueline_topics.commands import Milliseconds, TaskCommand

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
    command: TaskCommand


Private = Tick | Layout | Forwarded
