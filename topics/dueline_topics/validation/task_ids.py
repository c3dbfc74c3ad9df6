"""The id of a task whose sender has given it none."""

import uuid
from hashlib import blake2b


def new_task_id(scope: str, idempotency_key: object, on_conflict: object) -> str:
    """A random id, unless there is an idempotency key. Raises `ValueError`.

    A task remembers its own keys. So one key always gives the same id within a scope, and a repeat reaches that task.
    """
    if on_conflict == "debounce":
        raise ValueError("a debounce needs the `task_id` that its requests share")
    if idempotency_key is None:
        return uuid.uuid4().hex
    return blake2b(f"{scope}/{idempotency_key}".encode(), digest_size=16).hexdigest()
