"""What came of an attempt."""

from msgspec import Raw, Struct

from dueline_topics import Finish
from dueline_topics.messages import NO_PAYLOAD, Grant, Outcome


class Report(Struct, array_like=True, gc=False):
    """How an attempt ended. `canceled` here means that the handler stopped because it was asked to."""

    outcome: Outcome
    error: str | None = None
    permanent: bool = False
    retry_after_ms: int | None = None
    result: bytes = bytes(NO_PAYLOAD)
    logs: str | None = None
    outlasts_timeout: bool = False
    """Whether it counts even if it comes after the timeout, as a webhook's status does when the body is slow."""
    crashed: bool = False
    """The process that ran it died."""

    def as_finish(self, run: Grant, lease_token: str, took_ms: int | None = None) -> Finish:
        return Finish(
            run.task_id,
            run.run_id,
            lease_token,
            self.outcome,
            Raw(self.result),
            self.error,
            self.logs,
            self.permanent,
            self.retry_after_ms,
            self.crashed,
            took_ms,
            tenant=run.tenant,
        )
