"""A wrong query, body or key is refused with the field at fault and its rule."""

import pytest
from msgspec import json

from dueline import ConfigError
from dueline.settings import Settings
from dueline_agents.gateway.config import keys_of
from dueline_agents.gateway.http.problems import Problem
from dueline_agents.gateway.http.queries import CancelQuery, TasksQuery, read_query
from dueline_topics.validation.parsing import parse


@pytest.mark.parametrize(
    ("kind", "query", "cause"),
    [
        (TasksQuery, b"limit=5&queue=a+b", "`queue` must be 1 to 64 ASCII letters"),
        (TasksQuery, b"limit=0", "`limit` must be an integer from 1 to 1000"),
        (TasksQuery, b"state=failed&state=lost", "`state[1]` must be 'pending', "),
        (TasksQuery, b"limt=5", "unknown field `limt`"),
        (CancelQuery, b"interrupt=perhaps", "`interrupt` must be true or false"),
        (CancelQuery, b"tenant=&run_id=", "`run_id` is empty"),
    ],
)
def test_a_wrong_query(kind, query, cause):
    with pytest.raises(Problem) as raised:
        read_query(query, kind)
    assert raised.value.details.detail.startswith(f"in the query: {cause}")
    assert raised.value.details.field == cause.split("`")[1].removesuffix("[1]")


@pytest.mark.parametrize(
    ("target", "field"),
    [
        ({"type": "handler"}, "target.name"),
        ({"type": "handler", "name": "a", "url": "a"}, "target.url"),
        ({"type": "script", "name": "a", "args": [1]}, "target.args"),
    ],
)
def test_a_wrong_body(target, field):
    refusal = parse(json.encode({"type": "schedule", "task_id": "a", "target": target})).refusal
    assert Problem.of(refusal).details.field == field


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ({"sha256": "dl_secret"}, "`keys[1].sha256` must be 64 hexadecimal digits"),
        ({"sha256": "b" * 64, "scopes": ["root"]}, "`keys[1].scopes[0]` must be 'admin', 'read' or 'write'"),
        ({"tenant": "acme"}, "missing required field `keys[1].sha256`"),
    ],
)
def test_a_wrong_key(key, cause):
    with pytest.raises(ConfigError) as raised:
        keys_of(Settings(gateway={"keys": [{"sha256": "a" * 64}, key]}))
    assert str(raised.value) == f"[gateway] in the settings' file: {cause}"
