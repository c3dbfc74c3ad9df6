"""A repeat of a command with an idempotency key gets the first answer."""

from hashlib import blake2b

from msgspec import json
from msgspec.structs import replace

from dueline.core.policy import Policy
from dueline.core.state import Receipt, Row
from dueline_topics import Code, Refusal, Reply, Schedule
from dueline_topics.limits import IDEMPOTENCY_KEYS_MAX
from dueline_topics.names import DEFAULT_QUEUE, DEFAULT_TENANT


def receipt_for(command: Schedule, now_ms: int, answer: Row | Refusal) -> Receipt:
    assert command.idempotency_key is not None
    first = answer if isinstance(answer, Refusal) else (answer.state, answer.next_at(), answer.run_id)
    return Receipt(command.idempotency_key, _digest(_without_default_tenant(command)), now_ms, first)


def unexpired(receipts: tuple[Receipt, ...], policy: Policy, now_ms: int) -> tuple[Receipt, ...]:
    return tuple(receipt for receipt in receipts if now_ms < receipt.at_ms + policy.keep_idempotency_keys_ms)


def answer_from(receipts: tuple[Receipt, ...], command: Schedule) -> Reply | Refusal | None:
    """None if the command's key is new, and there is room for it."""
    for receipt in receipts:
        if receipt.key != command.idempotency_key:
            continue
        if not _has_same_content(receipt, command):
            return Refusal(Code.IDEMPOTENCY_CONFLICT, "this idempotency key was used with other content")
        if isinstance(receipt.answer, Refusal):
            return Reply(command.command_id, False, receipt.answer, repeated=True)
        return Reply(command.command_id, True, None, command.task_id, *receipt.answer, repeated=True)
    if len(receipts) >= IDEMPOTENCY_KEYS_MAX:
        cause = f"task {command.task_id!r} has {IDEMPOTENCY_KEYS_MAX} idempotency keys that have not expired"
        return Refusal(Code.RATE_LIMITED, cause)
    return None


def _has_same_content(receipt: Receipt, command: Schedule) -> bool:
    """A repeat may spell out the default queue where the first command left it out.

    A receipt that an earlier release stored has the default tenant in its digest if its command spelt it out.
    """
    spellings = [_without_default_tenant(command), command]
    if command.queue == DEFAULT_QUEUE:
        spellings += [replace(each, queue=None) for each in spellings]
    return receipt.digest in map(_digest, spellings)


def _without_default_tenant(command: Schedule) -> Schedule:
    """msgspec leaves a default out only if it is the very same object, and a decoded name never is."""
    return replace(command, tenant=DEFAULT_TENANT) if command.tenant == DEFAULT_TENANT else command


def _digest(command: Schedule) -> bytes:
    """Digests are stored. Defaults are left out and fields sorted, so that a new field changes none."""
    bare = replace(command, reply_to=None, command_id=None, priority=command.priority or None)
    content = json.encode(bare, order="sorted")
    return blake2b(content, digest_size=16).digest()
