"""What one record of events adds to the charts and to the groups of failures."""

from bisect import bisect_left
from collections import Counter
from typing import Final

from dueline._telemetry.causes import Cause
from dueline.core import LATENESS_BOUNDS_MS, lateness_ms
from dueline_agents.history.model.events import Event
from dueline_agents.history.model.rows import LATE, RELEASED, TOOK, TOOK_BOUNDS_MS, FailureGroup, RecordPosition
from dueline_topics.limits import TIME_MIN_MS

_MINUTE_MS: Final = 60_000


class Sums:
    """Unlike rows, sums would change if a record were added twice, so each knows its record."""

    def __init__(self, record: RecordPosition) -> None:
        self.record = record
        self.activity = Counter[tuple[str, int, str]]()
        """By tenant, minute and measure. A measure may also be one of `LATE`."""
        self.work = Counter[tuple[str, int, str, str]]()
        """By tenant, minute, work and measure. A measure may also be one of `LATE` or `TOOK`."""
        self.groups: list[FailureGroup] = []

    def count(self, event: Event, measure: str | None) -> None:
        """While a partition lags, its events have old times. The record's own says when a run really left."""
        if (at_ms := event.at) < TIME_MIN_MS:
            return
        tenant, minute_ms, work = event.tenant, at_ms - at_ms % _MINUTE_MS, event.work
        measures = [measure] if measure else []
        if (late_ms := lateness_ms(event, max(at_ms, self.record.at_ms))) is not None:
            measures.append(LATE[bisect_left(LATENESS_BOUNDS_MS, late_ms)])
        for each in measures:
            self.activity[tenant, minute_ms, each] += 1
        if work is None or event.started_at is None:
            return
        if event.type != "started" and event.outcome != RELEASED:
            took_ms = at_ms - event.started_at if event.took_ms is None else event.took_ms
            measures.append(TOOK[bisect_left(TOOK_BOUNDS_MS, took_ms)])
        for each in measures:
            self.work[tenant, minute_ms, work, each] += 1

    def count_failure(self, event: Event, group_id: str, cause: Cause) -> None:
        when = (event.at, event.at, event.task_id, cause.line)
        self.groups.append(FailureGroup(event.tenant, group_id, event.work, cause.kind, cause.place, 1, *when))
