"""A due task whose target is a message: it leaves within the agent's transaction, or it fails."""

from typing import Final

from msgspec import Raw

from dueline.core.journal import Journal
from dueline.core.rows import Row
from dueline_topics import Message, MessageTarget

# Kafka's limit is on a batch, which has some bytes of its own. So has each record, and each header.
_BATCH_OVERHEAD_BYTES: Final = 128
_OVERHEAD_BYTES: Final = 24
# The agent must wait for Kafka each time that it has filled a batch, so a topic with a low limit gets less of a cycle.
_BATCHES_PER_CYCLE: Final = 32


def send(journal: Journal, row: Row, now_ms: int) -> str | None:
    """Returns why it cannot be sent, if so. A record that Kafka refused would fail the whole transaction."""
    assert row.message is not None
    target, outbox = row.message.target, journal.outbox
    if refusal := journal.policy.topics.refusal(row.tenant, target.topic):
        return refusal
    opening, size = journal.gates.opening(outlet := row.outlet()), _size_bytes(target, row)
    if size > (room := opening.bytes_max - _BATCH_OVERHEAD_BYTES):
        sizes = f"it needs {size + _BATCH_OVERHEAD_BYTES:,} bytes, and max.message.bytes is {opening.bytes_max:,}"
        return f"the record is too large for the topic {target.topic}: {sizes}"
    if opening.needs_key and target.key is None:
        return f"the topic {target.topic} is compacted, so a message to it needs a key"
    shared = (row.task_id, row.tenant, row.queue, row.priority, row.execute_at, now_ms, row.run_id)
    message = Message(*shared, target=target, size_bytes=size, batch_bytes=room, payload_json=Raw(row.payload))
    outbox.executions.append((outlet, message, row.traceparent))
    outbox.size_bytes += size * (outbox.bytes_max // (_BATCHES_PER_CYCLE * room) or 1)
    return None


def _size_bytes(target: MessageTarget, row: Row) -> int:
    size = _OVERHEAD_BYTES + len(row.payload) + (len(target.key.encode()) if target.key else 0)
    if target.headers:
        size += sum(_OVERHEAD_BYTES + len(f"{name}{value}".encode()) for name, value in target.headers.items())
    return size + _OVERHEAD_BYTES + len(row.traceparent) if row.traceparent else size
