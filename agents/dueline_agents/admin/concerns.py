"""What is wrong with a namespace. `dueline status`, the dashboard's verdict and the metrics all say it from here."""

from collections.abc import Collection, Iterable, Iterator
from typing import Final, Literal, NamedTuple

from dueline._telemetry.terminal import counted, partitions_named
from dueline_topics.durations import format_duration
from dueline_topics.messages import QueueReport
from dueline_topics.presence import Presence, without_standby

Level = Literal["bad", "warn", "note"]
"""Tasks are not on time; something needs a look; or it is only worth knowing."""

LATE_MS: Final = 10_000
# A worker that reads offers shows life only as it starts a run, so it is given this long to.
_UNCLAIMED_MS: Final = 5_000
_HISTORY_SILENT_MS: Final = 8_000


class Concern(NamedTuple):
    """One thing that is wrong. `text` has names in backticks, and `figures` the counts that concern all tenants."""

    kind: str
    level: Level
    text: str
    figures: str = ""
    queue: str = ""

    def __str__(self) -> str:
        return self.text + self.figures

    @property
    def is_problem(self) -> bool:
        """Whether it lasts until someone starts a process. `dueline status` then exits 1."""
        return self.kind == "history_stopped" or (self.kind, self.level) == ("no_worker", "bad")


def of_queues(queues: Iterable[QueueReport], now_ms: int) -> Iterator[Concern]:
    for queue in queues:
        name, due = queue.queue, f", with {counted(queue.due, 'task')} due"
        waited_ms = 0 if queue.oldest_due_at is None else now_ms - queue.oldest_due_at
        if queue.is_paused:
            yield Concern("paused", "warn" if queue.due else "note", f"the queue `{name}` is paused", due, name)
        elif lacking := list(_lacking_workers(queue, waited_ms)):
            yield from lacking
        elif waited_ms > LATE_MS:
            yield Concern("behind", "bad", f"the queue `{name}` is {format_duration(waited_ms)} behind", due, name)
        if queue.expired:
            count = f": {queue.expired:,} in the last minute"
            yield Concern("expiring", "warn", f"tasks of the queue `{name}` expire before they start", count, name)


def of_agents(agents: Collection[Presence]) -> Iterator[Concern]:
    """What makes no task late yet, but would if an agent died."""
    for each in agents:
        if each.is_cut_off and each.size:
            yield Concern("cut_off", "warn", f"the agent {each.agent} cannot reach every broker")
    if numbers := without_standby(agents):
        which = partitions_named(numbers)
        yield Concern("no_standby", "warn", f"no standby is ready for {which}, so a failover would wait for a restore")


def of_history(silent_ms: int | None) -> Iterator[Concern]:
    """With None it has never run, and is not missed."""
    if silent_ms is not None and silent_ms > _HISTORY_SILENT_MS:
        advice = "so lists and charts are out of date; start `dueline history`"
        yield Concern("history_stopped", "warn", f"history is not running, {advice}")


def _lacking_workers(queue: QueueReport, waited_ms: int) -> Iterator[Concern]:
    name, is_waiting = queue.queue, waited_ms >= _UNCLAIMED_MS
    if not queue.has_worker and (queue.is_declared or (queue.due_for_workers and is_waiting)):
        due = f", with {counted(queue.due_for_workers, 'task')} due" if queue.due_for_workers else ""
        yield Concern("no_worker", "bad" if due else "warn", f"no worker serves the queue `{name}`", due, name)
    elif queue.has_worker and is_waiting:
        for handler, count in sorted(queue.stranded.items()):
            due = f", with {counted(count, 'task')} due"
            yield Concern("no_worker", "bad", f"no worker of the queue `{name}` has the handler `{handler}`", due, name)
