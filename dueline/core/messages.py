"""A due task whose target is a message: it leaves within the agent's transaction, or it fails."""

from typing import Final

from msgspec import Raw

from dueline.core.journal import Journal
from dueline.core.rows import Row
from dueline_topics import Message

# Kafka's limit is on a batch, and a record in one has some bytes of its own.
_BATCH_OVERHEAD_BYTES: Final = 128
# The agent must wait for Kafka each time that it has filled a batch, so a topic with a low limit gets less of a cycle.
_BATCHES_PER_CYCLE: Final = 32


def send(journal: Journal, row: Row, now_ms: int) -> str | None:
    """Returns why it cannot be sent, if so. A record that Kafka refused would fail the whole transaction."""
    assert row.message is not None
    target, outbox = row.message.target, journal.outbox
    if refusal := journal.policy.topics.refusal(row.tenant, target.topic):
        return refusal
    shared = (row.task_id, row.tenant, row.queue, row.priority, row.execute_at, now_ms, row.run_id)
    message = Message(*shared, target=target, payload_json=Raw(row.payload))
    opening, size = journal.gates.opening(outlet := row.outlet()), message.size_bytes(row.traceparent)
    if size > (room := opening.bytes_max - _BATCH_OVERHEAD_BYTES):
        sizes = f"it needs {size + _BATCH_OVERHEAD_BYTES:,} bytes, and max.message.bytes is {opening.bytes_max:,}"
        return f"the record is too large for the topic {target.topic}: {sizes}"
    if opening.needs_key and target.key is None:
        return f"the topic {target.topic} is compacted, so a message to it needs a key"
    outbox.executions.append((outlet, message, row.traceparent))
    outbox.batch_bytes[target.topic] = room
    outbox.size_bytes += size * max(1, outbox.bytes_max // (_BATCHES_PER_CYCLE * room))
    return None
