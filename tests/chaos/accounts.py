"""Sorts a history by task."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.chaos.history import Call, Note, Record


@dataclass
class Entry:
    """One call, with each copy of its command in Kafka and each reply there. There should be one reply."""

    call: Call
    stored: list[Record]
    replies: list[Record]

    @property
    def took_effect(self):
        return bool(self.replies) and self.replies[0].value["ok"]


@dataclass
class Account:
    """All that is known of one task id."""

    entries: list[Entry] = field(default_factory=list)
    executions: list[Record] = field(default_factory=list)
    events: list[Record] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    @property
    def is_job(self):
        """Whether a handler runs it."""
        return any("target" in record.value for entry in self.entries for record in entry.stored)

    @property
    def is_recurring(self):
        return any("start_at" in record.value for entry in self.entries for record in entry.stored)

    def option(self, name):
        """A list that it was scheduled with."""
        return next(
            (record.value[name] for entry in self.entries for record in entry.stored if name in record.value), []
        )

    @property
    def attempts(self):
        return [note for note in self.notes if note.what == "began"]

    @property
    def firings_ms(self):
        """When it was emitted, or its handler began."""
        return sorted(each.at_ms for each in (*self.executions, *self.attempts))

    def runs(self):
        """For a schedule, an account of each run alone."""
        runs = defaultdict(lambda: Account(self.entries))
        for record in self.executions:
            runs[record.value["run_id"]].executions.append(record)
        for record in self.events_with(of_schedule=True):
            runs[record.value["run_id"]].events.append(record)
        for note in self.notes:
            runs[note.run_id].notes.append(note)
        return list(runs.values())

    def effective(self, kind):
        """The entry of that type that took effect, if any."""
        return next((entry for entry in self.entries if entry.call.type == kind and entry.took_effect), None)

    def events_with(self, **fields):
        return [event for event in self.events if fields.items() <= event.value.items()]

    def timing(self, at_ms):
        """The entry that set the time for a firing at that moment. Only a job can fire and then be moved."""
        moved = self.effective("reschedule")
        if moved and (not self.is_job or moved.replies[0].at_ms <= at_ms):
            return moved
        return self.effective("schedule")


def open_accounts(history):
    stored, replies, accounts = defaultdict(list), defaultdict(list), defaultdict(Account)
    for record in history.commands:
        stored[record.value["type"], record.value.get("task_id"), record.value.get("execute_at")].append(record)
    for record in history.replies:
        replies[record.key, record.value["command_id"]].append(record)
    for call in history.calls:
        copies = stored[call.type, call.task_id, call.execute_at]
        answers = replies[copies[0].value["reply_to"], copies[0].value["command_id"]] if copies else []
        accounts[call.task_id].entries.append(Entry(call, copies, answers))
    for record in history.executions:
        accounts[record.value["task_id"]].executions.append(record)
    for record in history.events:
        accounts[record.value["task_id"]].events.append(record)
    for note in history.notes:
        accounts[note.task_id].notes.append(note)
    return dict(accounts)
