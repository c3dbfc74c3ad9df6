"""How Python workers tell the partitions what their app is. It is private, and may change."""

from hashlib import blake2b
from typing import Final, final

from msgspec import Raw, Struct, json

from dueline_topics.messages.commands import Allowance, LeaseMs, Priority
from dueline_topics.messages.credit import WorkerAddress
from dueline_topics.messages.limiting import Limit, Limits
from dueline_topics.messages.retry import Milliseconds, Retry
from dueline_topics.messages.texts import Label, Name, TaskId
from dueline_topics.names import DEFAULT_QUEUE

UNDECLARED: Final = "undeclared"
"""The `command_id` of the reply to a worker whose app the partition does not know. It must declare it again."""
DECLARED: Final = "declared"
"""The `command_id` of a refusal of a whole declaration."""
DECLARED_SCHEDULE: Final = "declared-schedule"
"""The `command_id` of the reply that says how one of the declared schedules stands."""


class HandlerSettings(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The defaults of every task that names the handler."""

    queue: Name = DEFAULT_QUEUE
    priority: Priority = 0
    retry: Retry | None = None
    timeout_ms: Allowance | None = None
    lease_ms: LeaseMs | None = None
    on_failure: Label | None = None
    limits: Limits | None = None
    """Their keys may name arguments in braces."""
    first_parameter: str | None = None
    """The argument that a payload stands for."""
    defaults: dict[str, Raw] | None = None
    """Of the arguments that the keys name."""

    def limits_for(self, payload: bytes, has_args: bool) -> tuple[Limit, ...]:
        """The limits of a task that has this payload."""
        if has_args:
            given = json.decode(payload, type=dict[str, Raw])
        else:
            given = (
                {}
                if payload == b"null" and self.first_parameter in (self.defaults or ())
                else {self.first_parameter or "": Raw(payload)}
            )
        return tuple(each.filled((self.defaults or {}) | given) for each in self.limits or ())


class Parameter(Struct, frozen=True, forbid_unknown_fields=True):
    """One of a handler's parameters, for people to read. `type` is its annotation, or empty."""

    name: Label
    type: str
    is_required: bool


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    """An app's handlers by name, and the `schedule` commands of its schedules by id."""

    handlers: dict[Label, HandlerSettings]
    schedules: dict[TaskId, Raw]
    parameters: dict[Label, list[Parameter]] = {}

    def version(self) -> str:
        """It is the same for all apps that declare the same."""
        return blake2b(json.encode(self, order="sorted"), digest_size=12).hexdigest()


@final
class Declare(Struct, tag_field="type", tag="declare", forbid_unknown_fields=True):
    """A worker's app, and the queues that it serves. Its updates then name the app by `version`."""

    address: WorkerAddress
    version: Name
    manifest: Manifest
    queues: list[Name]


@final
class AppVersion(Struct, tag_field="type", tag="app_version", forbid_unknown_fields=True):
    """What a partition remembers of one version of an app. Partition 0 sends it to each partition that is added."""

    version: Name
    manifest: Manifest
    queues: list[Name]
    """Those that its workers have served."""
    first_seen_ms: Milliseconds
    last_live_ms: Milliseconds | None = None
    """None while it has a live worker."""
