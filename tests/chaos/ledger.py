"""Holds a history against the promises. It shares no code with dueline, so it cannot share a mistake.

Each check yields what is wrong with the account of one task, which was scheduled once and changed at most once.
"""

from collections import Counter
from typing import NamedTuple

from tests.chaos.accounts import open_accounts
from tests.chaos.history import PERIOD_MS
from tests.chaos.ties import broken_limits, early_followers

LOST, DOUBLED, EARLY, UNTRUE, OVER = VIOLATIONS = ("lost", "doubled", "early", "untrue", "over a limit")


class Violation(NamedTuple):
    task_id: str
    kind: str
    detail: str


def audit(history):
    accounts = open_accounts(history)
    of_each = [
        Violation(task_id, *finding)
        for task_id, account in accounts.items()
        for check in (_SCHEDULES_CHECKS if account.is_recurring else _CHECKS)
        for finding in check(account)
    ]
    early = [Violation(task_id, EARLY, detail) for task_id, detail in early_followers(accounts)]
    return of_each + early + [Violation(task_id, OVER, detail) for task_id, detail in broken_limits(accounts)]


def _commands_are_applied_once(account):
    for entry in account.entries:
        kind = entry.call.type
        if entry.call.is_accepted and not entry.stored:
            yield LOST, f"its {kind} was acknowledged, and is not in Kafka"
        if entry.stored and not entry.replies:
            yield LOST, f"its {kind} is in Kafka, and has no reply"
        if len(entry.replies) > 1:
            yield DOUBLED, f"its {kind} was stored {len(entry.stored)} times and has {len(entry.replies)} replies"


def _the_client_tells_the_truth(account):
    for entry in account.entries:
        call = entry.call
        if entry.stored and not call.is_accepted and call.outcome != "OutcomeUnknown":
            yield UNTRUE, f"its {call.type} raised {call.outcome}, and is in Kafka"
        if call.reply and entry.replies and _gist(call.reply) != _gist(entry.replies[0].value):
            yield UNTRUE, f"its {call.type} returned {call.reply}, and the reply in Kafka is {entry.replies[0].value}"


def _it_fires_unless_canceled(account):
    if not account.effective("schedule") or account.effective("cancel"):
        return
    if not account.is_job and not account.executions:
        yield LOST, "it was never emitted"
    if account.is_job and not account.events_with(state="succeeded"):
        yield LOST, "its handler never succeeded"


def _it_fires_once(account):
    if (count := len(account.executions) + len(account.events_with(state="succeeded"))) > 1:
        yield DOUBLED, f"it was emitted or succeeded {count} times"
    run_ids = {each.value["run_id"] for each in account.executions} | {note.run_id for note in account.notes}
    if schedule := account.effective("schedule"):
        run_ids.discard(schedule.replies[0].value["run_id"])
    if run_ids:
        yield DOUBLED, f"it fired as {sorted(run_ids)}, which no reply announced"


def _each_attempt_has_a_cause(account):
    for attempt, count in Counter(note.attempt for note in account.attempts).items():
        if count > 1:
            yield DOUBLED, f"attempt {attempt} began {count} times"
        if not account.events_with(type="started", attempt=attempt):
            yield DOUBLED, f"attempt {attempt} began without a lease"
        if attempt > 1 and not account.events_with(state="retry_wait", attempt=attempt - 1):
            yield DOUBLED, f"attempt {attempt} began, though the one before had neither failed nor been reaped"


def _it_is_not_early(account):
    for at_ms in account.firings_ms:
        if (timing := account.timing(at_ms)) and at_ms < timing.call.execute_at:
            yield EARLY, f"it fired {timing.call.execute_at - at_ms} ms before its time"


def _successes_are_true(account):
    for entry in filter(None, map(account.effective, ("schedule", "reschedule"))):
        if (told_ms := entry.replies[0].value["execute_at"]) != entry.call.execute_at:
            yield UNTRUE, f"its {entry.call.type} asked for {entry.call.execute_at}, and was told {told_ms}"
    if cancel := account.effective("cancel"):
        began_later = any(note.at_ms > cancel.replies[0].at_ms for note in account.attempts)
        if account.executions or began_later or account.events_with(state="succeeded"):
            yield UNTRUE, "its cancel succeeded, and it fired"
    moved = account.effective("reschedule")
    if moved and any(each.value["execute_at"] != moved.call.execute_at for each in account.executions):
        yield UNTRUE, "its reschedule succeeded, and it was emitted for another time"
    ended = {note.attempt for note in account.notes if note.what == "ended"}
    if any(event.value["attempt"] not in ended for event in account.events_with(state="succeeded")):
        yield UNTRUE, "it is said to have succeeded, and its handler did not end"


def _refusals_are_true(account):
    for entry in account.entries:
        if entry.replies and not entry.took_effect and not _came_too_late(account, entry):
            yield UNTRUE, f"its {entry.call.type} was refused as {entry.replies[0].value['error']['code']}"


def _each_time_has_one_run(account):
    if not (schedule := account.effective("schedule")):
        return
    [command, *_] = schedule.stored
    times = range(command.value["start_at"], command.value["end_at"] + 1, PERIOD_MS)
    owed = Counter(time_ms for time_ms in times if time_ms > command.at_ms or time_ms == command.at_ms == times[0])
    fired = Counter()
    for run in account.runs():
        outcomes = run.events_with(state="succeeded") if account.is_job else run.executions
        fired.update(each.value["execute_at"] for each in outcomes)
        if len(outcomes) > 1:
            yield DOUBLED, f"{len(outcomes)} firings share the run id {outcomes[0].value['run_id']}"
        if outcomes and run.firings_ms[0] < outcomes[0].value["execute_at"]:
            yield EARLY, f"its run for {outcomes[0].value['execute_at']} came at {run.firings_ms[0]}"
        yield from _each_attempt_has_a_cause(run)
    if lost := owed - fired:
        yield LOST, f"these times had no run: {sorted(lost)}"
    if extra := fired - owed:
        yield DOUBLED, f"it had runs too many for {sorted(extra)}"


def _came_too_late(account, entry):
    """The only good reason to refuse any of the load's commands."""
    [command, *_], [reply, *_], schedule = entry.stored, entry.replies, account.effective("schedule")
    proofs = {
        "already_running": account.events_with(type="started"),
        "already_finished": account.executions + account.events_with(state="succeeded"),
    }.get(reply.value["error"]["code"])
    first = min(proofs or (), key=_decided_ms, default=None)  # Those of a task that has moved are read in no order.
    if not schedule or first is None or _decided_ms(first) > reply.at_ms:
        return False
    # One that was sent to another partition, as happens while the topic grows, may be overtaken on its way.
    return command.at_ms >= schedule.call.execute_at or command.partition != first.partition


def _decided_ms(record):
    """Not its own timestamp: the records of one transaction are written in no particular order."""
    return record.value.get("at") or record.value["dispatched_at"]


def _gist(reply):
    return {name: value for name, value in reply.items() if name != "command_id"}


_CHECKS = (
    _commands_are_applied_once,
    _the_client_tells_the_truth,
    _it_fires_unless_canceled,
    _it_fires_once,
    _each_attempt_has_a_cause,
    _it_is_not_early,
    _successes_are_true,
    _refusals_are_true,
)
_SCHEDULES_CHECKS = (
    _commands_are_applied_once,
    _the_client_tells_the_truth,
    _each_time_has_one_run,
    _refusals_are_true,
)
