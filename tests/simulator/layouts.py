"""Follows resizes from the outside, to know which promises hold for whom."""

from confluent_kafka import murmur2

from dueline_topics.messages.private import Layout, Settled


class Layouts:
    def __init__(self):
        self.previous = self.count = 0
        self.informed = 0
        """How many partitions have been sent a layout."""
        self.has_grown = False
        self._unsettled = set()
        self._hasty = set()
        self._skipped = set()

    def is_settled_at(self, size):
        return self.count == size and not self._unsettled

    def on_growth(self, size, new_size):
        """A hasty growth voids what is promised of order and of cancels."""
        self.has_grown = True
        if not self.is_settled_at(size):
            self._hasty.add(new_size)
            if size != self.count:
                self._skipped.add(size)

    def on_message(self, partition, message):
        if isinstance(message, Layout):
            self.informed = max(self.informed, partition + 1)
        if isinstance(message, Layout) and message.count > self.count:
            self.previous, self.count = message.previous, message.count
            self._unsettled = set(range(self.count)) if self.previous < self.count else set()
        elif isinstance(message, Settled) and message.count == self.count:
            self._unsettled.discard(message.sender)
        if not self._unsettled:
            self._hasty.discard(self.count)

    def promises_to(self, producer):
        return producer.is_murmur2 and producer.size not in self._hasty

    def is_promised(self, sent):
        return sent.is_promised and sent.size not in self._skipped

    def is_resident(self, task, number):
        """Whether the task is surely on that partition, and not moving."""
        key = task.task_id.encode()
        if murmur2(key, self.count or 1) != number:
            return False
        return number not in self._unsettled or murmur2(key, self.previous) == number
