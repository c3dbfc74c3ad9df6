"""Logs failed attempts, and keeps a fault that repeats from flooding the log with its traceback."""

import logging
from typing import Final

from dueline._telemetry.causes import analyse
from dueline._telemetry.logs import RAISED_LOGGER
from dueline._telemetry.terminal import printable
from dueline.worker.report import Report
from dueline_topics import HandlerTarget
from dueline_topics.messages import Grant

_IN_FULL_EVERY_S: Final = 600.0
_FAULTS_MAX: Final = 1_000

log = logging.getLogger("dueline.worker")


class FailureLog:
    """Each failure gets a record. One whose traceback was logged lately gets only its last line, and a count."""

    def __init__(self) -> None:
        self._faults: dict[tuple[str, str, str], tuple[float, int]] = {}
        """When each was last logged in full, and how often it has come since."""

    def add(self, grant: Grant, report: Report, now_s: float, *, was_stopped: bool) -> None:
        is_last = report.permanent or grant.attempt >= grant.max_attempts
        is_expected = (was_stopped or report.retry_after_ms is not None) and not is_last
        logger = log if was_stopped or report.crashed else logging.getLogger(RAISED_LOGGER)
        logger.log(
            logging.INFO if is_expected else logging.ERROR,
            "Task %r (%r) failed %sat attempt %d of %d:\n%s",
            grant.task_id,
            str(grant.target),
            "for good " * is_last,
            grant.attempt,
            grant.max_attempts,
            "\n".join(f"    {printable(line)}" for line in self._text(grant, report.error or "", now_s).split("\n")),
            extra={
                "tenant": grant.tenant,
                "task_id": grant.task_id,
                "run_id": grant.run_id,
                "attempt": grant.attempt,
                "handler": grant.target.name if type(grant.target) is HandlerTarget else None,
            },
        )

    def _text(self, grant: Grant, error: str, now_s: float) -> str:
        if not (cause := analyse(error)).place:
            return error.rstrip()
        fault = (grant.target.label(), cause.kind, cause.place)
        logged_at_s, count = self._faults.pop(fault, (now_s, 0))
        if now_s >= logged_at_s + _IN_FULL_EVERY_S:
            logged_at_s, count = now_s, 0
        self._faults[fault] = (logged_at_s, count + 1)
        if len(self._faults) > _FAULTS_MAX:
            del self._faults[next(iter(self._faults))]
        return f"{cause.line} (repeat {count:,} of the last traceback from {cause.place})" if count else error.rstrip()
