"""Every way in which a task's state can change. The journal obeys this table, and the docs draw it."""

from typing import Final, NamedTuple

from dueline_topics import State
from dueline_topics.records import Change


class Transition(NamedTuple):
    change: Change
    sources: tuple[State, ...]
    targets: tuple[State, ...]


WAITING: Final = (State.PENDING, State.DISPATCHED, State.RETRY_WAIT)
FINAL: Final = (State.EMITTED, State.SUCCEEDED, State.FAILED, State.CANCELED, State.EXPIRED)
_UNSUCCESSFUL: Final = (State.RETRY_WAIT, State.FAILED, State.CANCELED)

TRANSITIONS: Final = (
    Transition(Change.EMITTED, (State.PENDING,), (State.EMITTED,)),
    Transition(Change.OFFERED, (State.PENDING, State.RETRY_WAIT), (State.DISPATCHED,)),
    Transition(Change.WITHDRAWN, (State.DISPATCHED,), (State.PENDING,)),
    Transition(Change.STARTED, (State.DISPATCHED,), (State.RUNNING,)),
    Transition(Change.INTERRUPTED, (State.RUNNING,), (State.RUNNING,)),
    Transition(Change.FINISHED, (State.RUNNING,), (State.SUCCEEDED, State.PENDING, *_UNSUCCESSFUL)),
    Transition(Change.REAPED, (State.RUNNING,), _UNSUCCESSFUL),
    Transition(Change.RESCHEDULED, WAITING, (State.PENDING,)),
    Transition(Change.REPLACED, WAITING, (State.CANCELED,)),
    Transition(Change.CANCELED, WAITING, (State.CANCELED,)),
    Transition(Change.EXPIRED, WAITING, (State.EXPIRED,)),
    Transition(Change.RETRIED, (State.FAILED,), (State.PENDING,)),
)

EDGES: Final = frozenset(
    (source, each.change, target) for each in TRANSITIONS for source in each.sources for target in each.targets
)
SOURCES: Final = {each.change: each.sources for each in TRANSITIONS}


def diagram() -> str:
    """The table as a Mermaid state diagram."""
    labels: dict[tuple[State, State], list[Change]] = {}
    for source, change, target in sorted(EDGES):
        labels.setdefault((source, target), []).append(change)
    arrows = [f"    {source} --> {target}: {', '.join(changes)}\n" for (source, target), changes in labels.items()]
    return f"stateDiagram-v2\n    [*] --> {State.PENDING}: {Change.SCHEDULED}\n{''.join(arrows)}"
