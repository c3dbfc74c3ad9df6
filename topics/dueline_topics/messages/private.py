"""The records that dueline's own processes write to the command topic."""

from typing import Annotated, Literal, final

from msgspec import Meta, Struct

from dueline_topics.limits import WINDOW_MAX
from dueline_topics.messages.commands import Envelope, QueueCommand, TaskCommand
from dueline_topics.messages.credit import WorkerUpdate
from dueline_topics.messages.declarations import AppVersion, Declare
from dueline_topics.messages.notes import Notes
from dueline_topics.messages.relaying import RelayBatch, Relayed
from dueline_topics.messages.retry import Milliseconds
from dueline_topics.messages.texts import Name

_Position = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
_WindowSize = Annotated[int, Meta(ge=1, le=WINDOW_MAX)]


class _Private(Struct, tag_field="type", forbid_unknown_fields=True, omit_defaults=True):
    """A record that no application writes."""


class Tick(_Private, tag="tick"):
    """Brings the broker's time into the log. `token` and `sent_ms` mean something only to the sender."""

    token: str = ""
    sent_ms: Milliseconds = 0


@final
class Forwarded(_Private, tag="forwarded"):
    """A command on its way to its task's partition, with where and when it was first appended."""

    partition: _Position
    offset: _Position
    appended_ms: Milliseconds
    command: TaskCommand | QueueCommand
    sender: _Position | None = None


class Window(_Private, tag="window"):
    """How many offers a worker wants at once. It comes from the one that holds this partition of the queue's offers."""

    queue: Name
    size: _WindowSize


class Inspect(Envelope, tag="inspect"):
    """Asks the partition that it is written to for a reply with its `report`."""

    about: Literal["workers", "handlers"] | None = None
    """What it shall tell besides. Partition 0 knows the most of both."""


class Layout(_Private, tag="layout"):
    """How many partitions share the tasks, and how many did before the last resize."""

    previous: _Count
    count: _Count


class QueueSettings(_Private, tag="queue_settings"):
    """A queue's pause. It comes from partition 0, which puts pauses and resumes in one order for all."""

    queue: Name
    is_paused: bool
    window: _WindowSize | None = None
    """For a new partition, until a worker sets its own."""


class Rows(_Private, tag="rows"):
    """Rows for their new owner, as the changelog stores them. The sender no longer has them."""

    sender: _Position
    rows: list[bytes]
    side_rows: list[bytes] = []
    """They count as coming ahead of `rows`."""


class PullScope(Struct, array_like=True, frozen=True):
    """What a pull clears once it is answered, in the resize to `count` partitions."""

    count: _Count
    parked_before: _Position
    due_by_ms: Milliseconds


class Pull(_Private, tag="pull"):
    """A new owner's request to an old one: send these tasks now, and up to `room` other rows."""

    sender: _Position
    claim: PullScope
    tasks: list[tuple[str, str]]
    room: _Position


class Pulled(_Private, tag="pulled"):
    """The answer to a pull, behind all that the old owner had to send. If `done`, nothing more will come."""

    sender: _Position
    claim: PullScope
    done: bool


class Settled(_Private, tag="settled"):
    """A report to partition 0: the sender waits on nobody in the resize to `count` partitions."""

    sender: _Position
    count: _Count


AgentMessage = Layout | QueueSettings | AppVersion | Rows | Pull | Pulled | Settled | Notes
"""These count only with the command topic's id as their key: one copied from another topic would do harm."""

Private = Tick | Forwarded | WorkerUpdate | Declare | RelayBatch | Relayed | Window | Inspect | AgentMessage
