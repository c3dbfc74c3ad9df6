"""Who is there to run a partition's tasks, and what they are running."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final, TypeVar

from msgspec import json
from msgspec.structs import replace

from dueline.core.apps import Apps
from dueline.core.dispatch import Credits, FlowControl
from dueline.core.tasks import TaskStore
from dueline_topics.limits import KIB
from dueline_topics.messages import DeclaredHandler, QueueReport, WorkerReport
from dueline_topics.names import OFFERS, handler_of_line

T = TypeVar("T")

_STRANDED_MAX: Final = 10
# A report must fit in a record.
_DETAILS_BYTES_MAX: Final = 600 * KIB


@dataclass(frozen=True, slots=True)
class Staffing:
    """The part of a report that concerns workers. Its times are append times."""

    store: TaskStore
    credits: Credits
    flow: FlowControl
    apps: Apps

    def unserved_queues(self, now_ms: int) -> set[str]:
        """Those that an app in use declares, and for which no worker gives credit."""
        return {queue for queue in self.apps.queues_in_use(now_ms) if not self.credits.is_served(queue, None, now_ms)}

    def add_to(self, report: QueueReport, lines: Iterable[str], offered: int, now_ms: int) -> None:
        queue, depth = report.queue, self.store.ready.depth
        due = {handler_of_line(line): depth(line) for line in lines if line.startswith(OFFERS) and depth(line)}
        report.due_for_workers = offered + sum(due.values())
        if self.flow.has_reader(queue, report.running):
            return
        report.has_worker = self.credits.is_served(queue, None, now_ms)
        stranded = [name for name in due if name and not self.credits.is_served(queue, name, now_ms)]
        report.stranded = {name: due[name] for name in stranded[:_STRANDED_MAX]}

    def workers(self, now_ms: int) -> list[WorkerReport]:
        def reports() -> Iterator[WorkerReport]:
            for worker in self.credits.live_workers(now_ms):
                slots, count, longest = 0, 0, []
                if (activity := worker.activity) is not None:
                    age_ms, slots, count = now_ms - worker.activity_at_ms, activity.slots, activity.running
                    longest = [replace(each, for_ms=each.for_ms + age_ms) for each in activity.longest]
                yield WorkerReport(worker.name, list(worker.accounts), slots, count, longest)

        listed = _fitting(replace(each, longest=[]) for each in reports())
        detailed = _fitting(reports(), _DETAILS_BYTES_MAX - len(json.encode(listed)))
        return detailed + listed[len(detailed) :]

    def handlers(self, now_ms: int) -> list[DeclaredHandler]:
        workers = self.credits.live_workers(now_ms)
        return _fitting(
            DeclaredHandler(
                name,
                settings,
                parameters,
                len({each.name for each in workers if each.handlers is not None and name in each.handlers}),
            )
            for name, settings, parameters in self.apps.handlers_in_use(now_ms)
        )


def _fitting(items: Iterable[T], room_bytes: int = _DETAILS_BYTES_MAX) -> list[T]:
    """As many of the first as there is room for."""
    fitting = []
    for item in items:
        if (room_bytes := room_bytes - len(json.encode(item))) < 0:
            break
        fitting.append(item)
    return fitting
