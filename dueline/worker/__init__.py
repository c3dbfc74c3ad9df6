"""Runs an app's handlers, or other work.

One process talks to Kafka and keeps the leases. Handlers run in its children, so that nothing a handler does,
even holding the GIL or crashing the interpreter, can stop a heartbeat.
"""

from dueline.worker.loading import load_app
from dueline.worker.supervisor import Worker
from dueline.worker.work import AppWork, Work

__all__ = ["AppWork", "Work", "Worker", "load_app"]
