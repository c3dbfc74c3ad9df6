"""A run under a lease: from its grant until the worker's report, or until the lease lapses."""

from dataclasses import dataclass
from typing import Final

from msgspec.structs import replace

from dueline.core.dispatch.backoff import retry_delay_ms
from dueline.core.dispatch.offers import Offers
from dueline.core.inputs import Present
from dueline.core.limits import PermitHolder
from dueline.core.output import OutputBuffer
from dueline.core.state import DeferredStart, Lease, LeasedTask, QueueStates, Row
from dueline.core.tasks import Attempt, TaskStore, TaskWriter
from dueline_topics import Code, Finish, Heartbeat, Refusal, Reply, Start, State
from dueline_topics.limits import TIME_MAX_MS
from dueline_topics.messages import HOLD_MS_MAX, NO_PAYLOAD, Change, Progress
from dueline_topics.names import WORKER_ADDRESS

_LOST: Final = "lost"
_RUNNING: Final = State.RUNNING
_SUCCEEDED: Final = State.SUCCEEDED
_STARTED: Final = Change.STARTED
_FINISHED: Final = Change.FINISHED


@dataclass(frozen=True, slots=True)
class Leases:
    """Grants, renews and ends leases, and decides whether another attempt follows."""

    store: TaskStore
    writer: TaskWriter
    queues: QueueStates
    offers: Offers
    holder: PermitHolder
    present: Present
    output: OutputBuffer

    def start(
        self, key: bytes, row: Row, command: Start, token: str, sent_ms: int, now_ms: int
    ) -> Reply | Refusal | None:
        """None if it is answered later, once a rate allows it.

        A lease keeps its offer's token, so that a worker can give the run back before it has had the answer.
        """
        if not (command.reply_to or "").startswith(WORKER_ADDRESS):
            self.queues.note_worker(row.queue, now_ms)
        if type(row) is not LeasedTask or row.state is not State.DISPATCHED or row.run_id != command.run_id:
            cause = f"that run of task {row.task_id!r} is not on offer; the task is {row.state}"
            return Refusal(Code.NOT_OFFERED, cause)
        if command.lease_token not in (None, row.lease_token):
            return Refusal(Code.NOT_OFFERED, f"that offer of task {row.task_id!r} has been withdrawn")
        if self.queues.is_paused(row.queue):
            self.offers.withdraw(key, row, now_ms)
            return Refusal(Code.NOT_OFFERED, f"the queue {row.queue} is paused")
        if self.holder.lacks_permits(row):  # Until now, nothing showed that the topic of offers has a reader.
            self.holder.ask(key, self.offers.withdraw(key, row, now_ms))
            return Refusal(
                Code.NOT_OFFERED, f"task {row.task_id!r} must wait for its limits, and will be offered again"
            )
        start = DeferredStart(
            command.worker, command.lease_token or token, command.reply_to, command.command_id, sent_ms, now_ms
        )
        if (permits := row.permits()) and permits.start:
            return Refusal(Code.NOT_OFFERED, f"another `start` has won that run of task {row.task_id!r}")
        if permits and permits.not_before > now_ms:
            self.holder.defer(key, row, permits, start)
            return None
        return self._start(key, row, start, now_ms)

    def on_permits_due(self, key: bytes, row: Row, now_ms: int) -> None:
        """For any run that has all its permits, and whose time has come to be looked at."""
        if (permits := row.permits()) is None or permits.wake_at is None or permits.wake_at > now_ms:
            return
        if type(row) is LeasedTask and (start := permits.start) and not self.queues.is_paused(row.queue):
            reply = self._start(key, row, start, now_ms)
            if start.reply_to is not None:
                self.output.replies[start.reply_to].append(reply)
        else:
            self.holder.review(key, row, now_ms, permits)

    def _start(self, key: bytes, row: LeasedTask, start: DeferredStart, now_ms: int) -> Reply:
        started_ms = self.holder.start_ms(row, start.applied_ms, now_ms)
        self.begin(key, row, start.worker, start.token, started_ms, is_ahead=False)
        reply = Reply(start.command_id, True, lease_token=start.token, attempt=row.attempt + 1)
        reply.lease_ms, reply.waited_ms = row.work.lease_ms, max(0, self.present.at(started_ms) - start.sent_ms) or None
        return reply

    def begin(self, key: bytes, row: LeasedTask, worker: str, token: str, now_ms: int, *, is_ahead: bool) -> None:
        attempt = Attempt(row.attempt + 1, worker, now_ms, row.revision + 1)
        running = replace(
            row,
            attempt=attempt.number,
            lease_token=token,
            worker=worker,
            since=now_ms,
            started_revision=attempt.started_revision,
            wake_at=self.present.at(now_ms) + row.work.lease_ms,
            is_ahead=is_ahead,
        )
        self.writer.transition(key, row, _STARTED, _RUNNING, now_ms, running, attempt)

    def heartbeat(self, key: bytes, row: Row, command: Heartbeat, now_ms: int) -> Reply | Refusal:
        if type(row) is not LeasedTask or row.state is not _RUNNING or not _is_holder(row, command):
            return _stale(row)
        # Past the timeout, heartbeats no longer renew: the worker has one more lease in which to stop and report.
        timeout_at = _timeout_at(row)
        self._renew(key, row, min(now_ms, timeout_at), command.progress)
        return Reply(command.command_id, True, stop=row.is_interrupted or now_ms >= timeout_at)

    def finish(self, key: bytes, row: Row, command: Finish, now_ms: int) -> Row | Refusal:
        if type(row) is LeasedTask and _is_holder(row, command):
            if row.state is _RUNNING:
                return self._end_attempt(key, row, command, now_ms)
            if row.state is State.DISPATCHED and command.outcome == "released":
                return self.offers.withdraw(key, row, now_ms, _after_release(command, now_ms))
        return _stale(row)

    def stop(self, key: bytes, now_ms: int, *, interrupt: bool) -> Row:
        """Cancels a run, or if it is running, makes this attempt its last."""
        row = self.store.require(key)
        if type(row) is not LeasedTask or row.state is not _RUNNING:
            return self.writer.transition(key, row, Change.CANCELED, State.CANCELED, now_ms)
        last = replace(row, is_last=True, is_interrupted=interrupt or row.is_interrupted)
        if interrupt:
            return self.writer.transition(key, row, Change.INTERRUPTED, _RUNNING, now_ms, last)
        self.writer.save(key, row, last)
        return last

    def end_backoff(self, key: bytes, now_ms: int) -> None:
        """For a run whose schedule's next time has come. A longer wait would cost the schedule every time within it."""
        row = self.store.require(key)
        if type(row) is LeasedTask and (due_at := row.due_at()) is not None and due_at > now_ms and row.wake_at:
            self.writer.save(key, row, replace(row, wake_at=now_ms))

    def on_deadline(self, key: bytes, row: LeasedTask, now_ms: int, live_since_ms: int) -> None:
        """Lets the run's offer lapse or reaps its lease, if it is time for that."""
        if row.wake_at is None or row.wake_at > now_ms:
            return
        if row.state is State.DISPATCHED:
            self.offers.on_lapse(key, row, row.wake_at, now_ms)
        elif row.state is _RUNNING and self._lease_of(key, row).expires_at <= now_ms:
            # A grant or a heartbeat may have been held up by a takeover, and a grant by a slow commit too.
            held_until_ms = max(live_since_ms, self.present.published_at(row.wake_at - row.work.lease_ms))
            if held_until_ms + row.work.lease_ms > now_ms:
                self._renew(key, row, held_until_ms)
            else:
                self._end_attempt(key, row, None, now_ms)

    def _lease_of(self, key: bytes, row: LeasedTask) -> Lease:
        return self.store.get_lease(key) or Lease(row.tenant, row.name(), row.wake_at or 0)

    def _renew(self, key: bytes, row: LeasedTask, from_ms: int, progress: Progress | None = None) -> None:
        """Never shortens the lease, should time have stepped back: the worker relies on what it was granted."""
        old = self._lease_of(key, row)
        new = replace(
            old, expires_at=max(old.expires_at, from_ms + row.work.lease_ms), progress=progress or old.progress
        )
        if new != old:
            self.store.set_lease(key, new)

    def _end_attempt(self, key: bytes, row: LeasedTask, report: Finish | None, now_ms: int) -> Row:
        """With no report, the lease has lapsed."""
        attempt = Attempt(row.attempt, row.worker, row.since, row.started_revision)
        if report is None:
            attempt.outcome = _LOST
            attempt.error = f"the lease lapsed: {row.worker} died, lost Kafka or ran past the timeout"
        else:
            attempt.outcome, attempt.error = report.outcome, report.error
            attempt.result, attempt.logs, attempt.took_ms = report.result, report.logs, report.took_ms
        count, wake_at, retry = row.attempt, None, row.work.retry
        if attempt.outcome == "succeeded":
            state = _SUCCEEDED
        elif attempt.outcome == "canceled" or row.is_last:
            state = State.CANCELED
        elif report and report.outcome == "released":
            state, count, wake_at = State.PENDING, count - 1, _after_release(report, now_ms)
        elif count >= retry.max_attempts or (report and report.permanent):
            state = State.FAILED
        else:
            after_ms = report and report.retry_after_ms
            wake_at = now_ms + (retry_delay_ms(retry, row.run_id, count) if after_ms is None else after_ms)
            state, wake_at = State.RETRY_WAIT, min(wake_at, TIME_MAX_MS)
        ended = replace(
            row,
            attempt=count,
            wake_at=wake_at,
            lease_token=None,
            worker=None,
            last_error=attempt.error or row.last_error,
            result=bytes(report.result) if report and report.result != NO_PAYLOAD else None,
            is_suspect=row.is_suspect or (report is not None and report.crashed),
        )
        return self.writer.transition(key, row, _FINISHED if report else Change.REAPED, state, now_ms, ended, attempt)


def _is_holder(row: LeasedTask, command: Heartbeat | Finish) -> bool:
    return row.lease_token == command.lease_token and row.run_id == command.run_id


def _stale(row: Row) -> Refusal:
    return Refusal(Code.STALE_LEASE, f"that lease no longer holds task {row.task_id!r}, which is {row.state}")


def _timeout_at(row: LeasedTask) -> int:
    """It counts from the latest that the attempt can have begun. The worker keeps the exact time."""
    if row.work.timeout_ms is None or row.wake_at is None:
        return TIME_MAX_MS
    return row.wake_at - row.work.lease_ms + HOLD_MS_MAX * row.is_ahead + row.work.timeout_ms


def _after_release(report: Finish, now_ms: int) -> int | None:
    return min(now_ms + report.retry_after_ms, TIME_MAX_MS) if report.retry_after_ms else None
