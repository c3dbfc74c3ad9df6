"""Renews and ends the leases of a worker's running attempts."""

from collections.abc import Callable, Sequence
from typing import Final

from dueline.worker.leasing.lease import Lease
from dueline.worker.leasing.outbox import Outbox
from dueline.worker.report import Report
from dueline_topics import Heartbeat, Reply
from dueline_topics.messages import Progress, WorkerCommand

_BEAT: Final = "beat-"


class Leases:
    """The leases of the attempts that have begun."""

    def __init__(
        self,
        outbox: Outbox,
        on_renewed: Callable[[Lease], None],
        on_stop: Callable[[Lease, bool], None],
    ) -> None:
        """`on_stop` is told whether the lease is still held."""
        self._outbox = outbox
        self._on_renewed = on_renewed
        self._on_stop = on_stop
        self._held: dict[int, Lease] = {}
        outbox.on_stored.append(self._on_stored)

    def hold(self, lease: Lease) -> None:
        lease.beat_at_s = lease.granted_at_s + lease.length_s / 4
        self._held[lease.id] = lease

    def end(self, lease: Lease, report: Report, took_ms: int | None = None) -> None:
        """It gets no more heartbeats, so its `finish` must leave by the time of the next."""
        del self._held[lease.id]
        self._outbox.add(report.as_finish(lease.grant, lease.grant.token, took_ms), lease.beat_at_s)

    def tend(self, now_s: float) -> None:
        for lease in self._held.values():
            if now_s >= lease.beat_at_s:
                grant, lease.beat_at_s = lease.grant, now_s + lease.length_s / 4
                beat = Heartbeat(grant.task_id, grant.run_id, grant.token, lease.progress, tenant=grant.tenant)
                beat.reply_to, beat.command_id = self._outbox.address, f"{_BEAT}{lease.id}"
                self._outbox.add(beat, now_s)

    def on_progress(self, lease_id: int, progress: Progress) -> None:
        """It goes with a heartbeat, at once."""
        if lease := self._held.get(lease_id):
            lease.progress, lease.beat_at_s = progress, 0

    def on_reply(self, reply: Reply) -> None:
        if (reply.stop or not reply.ok) and (lease := self._lease_of(reply.command_id)):
            self._on_stop(lease, reply.ok)

    def _on_stored(self, commands: Sequence[WorkerCommand], sent_s: float) -> None:
        """Once Kafka has a heartbeat in time, any agent will read it before the lease's end. No answer is needed."""
        now_s = self._outbox.clock.monotonic()
        for beat in [command for command in commands if type(command) is Heartbeat]:
            if (lease := self._lease_of(beat.command_id)) and lease.renewed_at_s < sent_s and now_s < lease.stop_at_s:
                lease.renewed_at_s = sent_s
                self._on_renewed(lease)

    def _lease_of(self, command_id: str | None) -> Lease | None:
        is_beat = command_id is not None and command_id.startswith(_BEAT)
        return self._held.get(int(command_id.removeprefix(_BEAT))) if command_id and is_beat else None
