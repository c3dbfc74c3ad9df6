"""From any bytes to a valid command, or to the reason why they are none. Clients and agents share it."""

from dueline_topics.validation.allowed_topics import AllowedTopics, check_pattern
from dueline_topics.validation.faults import fault_in_values
from dueline_topics.validation.graphs import cycle_in
from dueline_topics.validation.parsing import Invalid, parse, parse_name, surrogate_hint
from dueline_topics.validation.redaction import redacted
from dueline_topics.validation.rules import TOO_DEEP, kept_result, trimmed
from dueline_topics.validation.task_ids import new_task_id

__all__ = [
    "TOO_DEEP",
    "AllowedTopics",
    "Invalid",
    "check_pattern",
    "cycle_in",
    "fault_in_values",
    "kept_result",
    "new_task_id",
    "parse",
    "parse_name",
    "redacted",
    "surrogate_hint",
    "trimmed",
]
