"""The overview's verdict: what `dueline status` finds wrong, and what history adds to that."""

from collections.abc import Collection, Iterator
from typing import Final, NamedTuple

from dueline._telemetry.terminal import counted
from dueline_agents.admin import Overview, PartitionStatus, concerns
from dueline_agents.admin.concerns import LATE_MS, Concern
from dueline_agents.gateway.dashboard.charts import Trends
from dueline_agents.gateway.http import Problem
from dueline_topics.durations import format_duration
from dueline_topics.presence import Presence

_RECENT_MINUTES: Final = 5


class Placement(NamedTuple):
    """The live agents, and who has each partition."""

    agents: list[Presence]
    partitions: list[PartitionStatus]

    def by_agent(self, overview: Overview) -> dict[str | None, list[PartitionStatus]]:
        """Those that did not answer are under None."""
        held: dict[str | None, list[PartitionStatus]] = {}
        for each in self.partitions:
            report = overview.reports.get(each.partition)
            each.tasks = report.tasks if report else None
            held.setdefault((each.agent or "A new one") if report else None, []).append(each)
        return held


def of_scheduler(overview: Overview | Problem | None, own_queues: Collection[str] | None) -> Iterator[Concern]:
    """A tenant is told only of the queues in which it has due tasks, and with no count of other tenants' tasks."""
    if isinstance(overview, Problem):
        yield Concern("no_kafka", "bad", overview.details.detail)
    if not isinstance(overview, Overview):
        return
    if not overview.reports:
        yield Concern("no_agent", "bad", "no scheduler agent answers, so tasks are waiting or late")
    elif silent := set(range(overview.count or 0)) - overview.reports.keys():
        share = f"{len(silent)} of {overview.count} partitions"
        yield Concern("no_agent", "bad", f"no agent answers for {share}, so their tasks are waiting or late")
    for each in concerns.of_queues(overview.queues(), overview.now_ms):
        if own_queues is None:
            yield each
        elif each.queue in own_queues and each.kind != "expiring":
            yield each._replace(figures="")


def of_history(recent: Trends | Problem | None, *, is_admin: bool) -> Iterator[Concern]:
    lately = f"in the last {_RECENT_MINUTES} minutes"
    if isinstance(recent, Problem):
        yield Concern("no_history", "warn", recent.details.detail)
    elif recent is not None:
        if recent.is_later_than(LATE_MS, _RECENT_MINUTES):
            yield Concern("late", "warn", f"over 1% of runs were more than {format_duration(LATE_MS)} late {lately}")
        if expired := sum(recent.of("expired")[-_RECENT_MINUTES:]):
            yield Concern("expired", "note" if is_admin else "warn", f"{counted(expired, 'task')} expired {lately}")
        if failed := sum(recent.of("failed")[-_RECENT_MINUTES:]):
            yield Concern("failed", "note", f"{counted(failed, 'attempt')} failed {lately}")
