"""Where a restored partition goes on in the command topic."""

import logging

from dueline.core import Checkpoint
from dueline.errors import ConfigError
from dueline_agents.scheduler.recovery.survey import Survey

log = logging.getLogger("dueline.scheduler")


def first_offset(number: int, survey: Survey, applied_offset: int, lost_changelog: str) -> int:
    """Where a partition whose changelog is empty begins. If it has run before, the operator must have chosen."""
    if applied_offset <= survey.commands.start or lost_changelog == "replay":
        return survey.commands.start
    if lost_changelog == "skip":
        return applied_offset
    raise ConfigError(
        f"partition {number} has run before, but its changelog is empty, so its tasks are gone. Restore the topic if "
        "you can. Otherwise start the agents once with `--lost-changelog skip`, to go on without those tasks; or with "
        "`--lost-changelog replay`, to apply the commands that Kafka still has again, so that some tasks fire twice"
    )


def resume_point(
    number: int, checkpoint: Checkpoint | None, survey: Survey, applied_offset: int, lost_changelog: str
) -> Checkpoint:
    """The stored checkpoint, fitted to the log. The group's offset is no substitute: it can be reported missing."""
    commands = survey.commands
    if checkpoint is None:
        checkpoint = Checkpoint(commands.topic_id, first_offset(number, survey, applied_offset, lost_changelog))
        if applied_offset > commands.start:
            log.error("Partition %d has lost its changelog, and goes on at offset %d", number, checkpoint.next_offset)
        elif commands.start > 0:
            log.error("COMMANDS LOST: those before offset %d of partition %d have expired", commands.start, number)
    if checkpoint.layout and checkpoint.layout.count > survey.topic_size:
        raise ConfigError(f"tasks are stored for {checkpoint.layout.count} partitions; grow the command topic to that")
    if checkpoint.commands_topic_id != commands.topic_id:
        log.error("The command topic was replaced. Partition %d keeps its tasks and reads it from the start", number)
        checkpoint.commands_topic_id, checkpoint.next_offset = commands.topic_id, commands.start
    if not commands.start <= checkpoint.next_offset <= commands.end:
        resumed = min(max(checkpoint.next_offset, commands.start), commands.end)
        fate = "expired before they were read" if resumed > checkpoint.next_offset else "were lost by the broker"
        first, last = sorted((checkpoint.next_offset, resumed))
        log.error(
            "COMMANDS LOST: offsets %d to %d of partition %d %s. Its tasks are kept", first, last - 1, number, fate
        )
        checkpoint.next_offset = resumed
    return checkpoint
