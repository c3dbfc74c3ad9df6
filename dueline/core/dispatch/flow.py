"""What lets a due task out: its topic, its queue's pause, and for a worker's task, credit or the queue's window."""

import sys
from dataclasses import dataclass
from typing import Final

from dueline.core.dispatch.credit import Credits
from dueline.core.inputs import TopicAccess, Topics
from dueline.core.state import Checkpoint, LeasedTask, QueueStates, Row
from dueline_topics.names import OFFERS, destination_of, handler_of_line, queue_of_destination

TASKS_PER_TURN: Final = 16
"""How many tasks a destination dispatches before the next one's turn."""
WINDOW_DEFAULT: Final = 32
# A worker that reads offers counts as there for this long after it was heard from.
_READER_MS: Final = 3_000
# It shows life only when it starts a run, so until this long after it may merely be busy.
_BUSY_READER_MS: Final = 60_000


@dataclass(frozen=True, slots=True)
class FlowControl:
    """Says how many due tasks may leave a line, and why the others wait. It changes nothing."""

    checkpoint: Checkpoint
    queues: QueueStates
    topics: Topics
    credits: Credits
    manual_clock: bool

    def room(self, line: str) -> int:
        """How many due tasks may leave now. Under the manual clock, a poll always offers them on the topic."""
        queue = queue_of_destination(line)
        if self.queues.is_paused(queue):
            return 0
        if not line.startswith(OFFERS):
            return sys.maxsize if self.is_open(line) else 0
        credit = 0 if self.manual_clock else self.credits.room(queue, handler_of_line(line), TASKS_PER_TURN)
        return credit or self.room_on_topic(queue)

    def room_on_topic(self, queue: str) -> int:
        """How many more runs may go on the queue's topic of offers."""
        if (self.has_only_credit(queue) and not self.manual_clock) or not self.is_open(OFFERS + queue):
            return 0
        state = self.queues.get(queue)
        return WINDOW_DEFAULT if state is None else max(0, (state.window or WINDOW_DEFAULT) - state.offered)

    def has_only_credit(self, queue: str) -> bool:
        """Whether the queue has workers that give credit, and none that is known to read its topic of offers."""
        state = self.queues.get(queue)
        has_reader = state is not None and abs(self.checkpoint.now_ms - state.heard_at) < _READER_MS
        return queue in self.credits.queues() and (self.manual_clock or not has_reader)

    def can_leave(self, row: Row) -> bool:
        """Whether a due run needs only its turn, and not a resume, a topic or a worker that is not there."""
        if self.is_paused(row.queue):
            return False
        if type(row) is not LeasedTask:
            return self.why_closed(row.line()) is None
        if self.manual_clock or self.credits.has_worker_for(row.queue, row.work.handler()):
            return True
        return self.has_reader(row.queue)

    def has_reader(self, queue: str, running: int = 0) -> bool:
        """Whether the queue's topic of offers seems to have one. The runs that are `running` may be that one's."""
        if (state := self.queues.get(queue)) is None or not state.heard_at:
            return False
        return running > 0 or abs(self.checkpoint.now_ms - state.heard_at) < _BUSY_READER_MS

    def is_known(self, line: str) -> bool:
        return destination_of(line) in self.topics.access

    def is_open(self, destination: str) -> bool:
        return type(self.topics.access.get(destination)) is TopicAccess

    def is_paused(self, queue: str) -> bool:
        return self.queues.is_paused(queue)

    def access(self, destination: str) -> TopicAccess:
        access = self.topics.access[destination]
        assert isinstance(access, TopicAccess), "a destination that is closed has no room"
        return access

    def why_closed(self, line: str) -> str | None:
        """Runs that leave on credit need no topic of their own."""
        if line.startswith(OFFERS) and queue_of_destination(line) in self.credits.queues():
            return None
        cause = self.topics.access.get(destination_of(line))
        return cause if isinstance(cause, str) else None

    def waiting_for(self, line: str) -> str:
        """What `get` says of a due task that has not left."""
        if self.is_paused(queue_of_destination(line)):
            return "resume"
        if self.why_closed(line) is not None:
            return "topic"
        return "worker" if self.is_known(line) and not self.room(line) else "turn"
