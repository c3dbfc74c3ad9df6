"""What `dueline scale` does. The agents do the moving, so it can stop at any point and be run again."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator
from typing import Final

from dueline.errors import ConfigError, DuelineError, Unreachable
from dueline.settings import Settings
from dueline_agents.admin.cluster import Cluster
from dueline_agents.admin.overview import Inspector, Overview, Resize
from dueline_agents.admin.presences import live_agents
from dueline_agents.admin.status import NO_AGENT
from dueline_topics.durations import format_duration

_POLL_S: Final = 0.5
# Lets readers of replies, offers and executions find the new partitions before anything is written to them.
_HEAD_START_S: Final = 2.0


def scale(settings: Settings, partitions: int) -> Iterator[str | Resize]:
    """Yields each step's news, and a resize's progress. It ends when every task is with its owner."""
    cluster = Cluster(settings)
    size = cluster.partition_count()
    if partitions < size:
        raise ConfigError(
            f"{settings.names.commands} has {size} partitions, and Kafka cannot remove any. "
            "To use fewer machines, run fewer agents: each takes any number of partitions"
        )
    _require_agents(settings)
    _grow_others(cluster, size)
    if size < partitions:
        note = f"Waiting until the resize to {size} partitions has settled"
        yield from _follow(settings, size, Overview.has_settled_at, note)
        _grow_others(cluster, partitions)
        time.sleep(_HEAD_START_S)
        cluster.grow(settings.names.commands, partitions)
        yield f"Grew the topics from {size} to {partitions} partitions"
    yield from _follow(settings, partitions, Overview.has_sent_all_at, "The agents carry on if you stop this command")
    # These requests queue behind the last rows.
    overview = yield from _follow(settings, partitions, Overview.has_sent_all_at, "Waiting for the last tasks")
    yield f"Every task is with its owner, on {overview.count} partitions"
    if (resize := overview.resize()) and resize.grace_left_ms:
        yield f"The resize settles in {format_duration(resize.grace_left_ms)}, once every producer must have noticed it"


def _require_agents(settings: Settings) -> None:
    if not live_agents(settings):
        raise DuelineError(f"agents move the tasks, and {NO_AGENT}")


def _grow_others(cluster: Cluster, partitions: int) -> None:
    for topic in cluster.smaller_than(partitions):
        cluster.grow(topic, partitions)


def _follow(
    settings: Settings, count: int, is_over: Callable[[Overview, int], bool], note: str
) -> Generator[str | Resize, None, Overview]:
    """The note is given only if there is something to wait for."""
    notes = [note]
    with Inspector(settings) as inspector:
        while True:
            try:
                overview = inspector.overview(range(count))
            except Unreachable as error:
                yield f"Waiting for Kafka: {error}"
                continue
            if is_over(overview, count):
                return overview
            yield from notes
            notes.clear()
            if silent := sorted(set(range(count)) - overview.reports.keys()):
                with contextlib.suppress(Unreachable):
                    _require_agents(settings)
                yield f"No answer yet from partitions {', '.join(map(str, silent))}; `dueline status` may say why"
            elif resize := overview.resize():
                yield resize
            time.sleep(_POLL_S)
