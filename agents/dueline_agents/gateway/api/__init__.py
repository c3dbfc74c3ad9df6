"""The routes of the HTTP API, and the OpenAPI document that is made from them."""

from dueline_agents.gateway.api.bulk import BULK_STATES, BulkVerb, bulk_step
from dueline_agents.gateway.api.commands import Accepted, Fields, command_of
from dueline_agents.gateway.api.handlers import read_handlers
from dueline_agents.gateway.api.queues import pause_queue, resume_queue

__all__ = [
    "BULK_STATES",
    "Accepted",
    "BulkVerb",
    "Fields",
    "bulk",
    "bulk_step",
    "command_of",
    "handlers",
    "lists",
    "openapi",
    "pause_queue",
    "queues",
    "read_handlers",
    "reference",
    "resume_queue",
    "tasks",
]
