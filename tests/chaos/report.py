"""Puts a run's outcome into words and Markdown tables."""

from collections import Counter

from tests.chaos.ledger import VIOLATIONS
from tests.chaos.waits import measure

ACCEPTED_SHARE_MIN = 0.9999

_EXAMPLES_MAX = 5
_QUANTILES = {"Median": 0.5, "p99": 0.99, "Worst": 1}


def accepted_share(calls):
    return sum(call.is_accepted for call in calls) / len(calls)


def report(history, violations, faults, incidents):
    waits = measure(history)
    sections = [
        _totals(history),
        _violations(violations),
        _quantiles(waits),
        _by_fault(waits, faults),
        incidents or ["No process exited by itself, and no log has a traceback."],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _totals(history):
    outcomes = Counter(call.outcome for call in history.calls)
    yield f"Submitted {len(history.calls):,} commands: {_listed(outcomes)}"
    asked = [each.value for each in history.commands if "reply_to" in each.value]
    yield f"Kafka has {len(asked) - len({(each['reply_to'], each['command_id']) for each in asked}):,} further copies"
    yield f"Accepted {accepted_share(history.calls):.3%}; the goal is {ACCEPTED_SHARE_MIN:.2%}"
    refusals = Counter(call.reply["error"]["code"] for call in history.calls if call.reply and not call.reply["ok"])
    yield f"Refused: {_listed(refusals)}"
    attempts = sum(note.what == "began" for note in history.notes)
    reaped = sum(event.value["type"] == "reaped" for event in history.events)
    yield f"Saw {len(history.executions):,} executions, {attempts:,} attempts and {reaped:,} reaped leases"
    fired = sum(event.value.get("of_schedule", False) and event.value["revision"] == 1 for event in history.events)
    yield f"Schedules had {fired:,} of those runs"


def _violations(violations):
    for kind in VIOLATIONS:
        found = [each for each in violations if each.kind == kind]
        yield f"{kind.capitalize()}: {len(found):,}"
        yield from (f"    {each.task_id}: {each.detail}" for each in found[:_EXAMPLES_MAX])


def _quantiles(waits):
    yield from _head("Seconds", *_QUANTILES)
    for name, measured in waits.items():
        if seconds := sorted(wait.seconds for wait in measured):
            yield _row(name, *(f"{seconds[round(share * (len(seconds) - 1))]:.2f}" for share in _QUANTILES.values()))


def _by_fault(waits, faults):
    met = [[(wait.seconds, wait.kinds_met(faults)) for wait in measured] for measured in waits.values()]
    yield "The worst seconds around each kind of fault when it came alone, and in brackets with overlaps too:\n"
    yield from _head("Fault", "Times", *waits)
    for kind, count in sorted(Counter(fault.kind for fault in faults).items()):
        alone = [_worst(seconds for seconds, kinds in column if kinds == {kind}) for column in met]
        at_all = [_worst(seconds for seconds, kinds in column if kind in kinds) for column in met]
        yield _row(kind, count, *map("{} ({})".format, alone, at_all))
    yield _row("none", "", *(_worst(seconds for seconds, kinds in column if not kinds) for column in met))


def _worst(seconds):
    worst = max(seconds, default=None)
    return "-" if worst is None else f"{worst:.1f}"


def _listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"


def _head(*titles):
    return [_row(*titles), "|---" * len(titles) + "|"]


def _row(*cells):
    return f"| {' | '.join(map(str, cells))} |"
