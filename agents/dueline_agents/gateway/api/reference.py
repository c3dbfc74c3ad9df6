"""The OpenAPI document as one page, with no script and nothing to fetch."""

import re
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any, Final

from dueline_agents.gateway.api.meanings import MEANINGS

POLICY: Final = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"

_HEAD: Final = """<!doctype html><html lang="en"><meta charset="utf-8"><title>dueline API</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
details { border-top: 1px solid #8885; padding: .5rem 0 } summary { cursor: pointer }
table { border-collapse: collapse; margin: .5rem 0 } td { padding: .15rem 1rem .15rem 0; vertical-align: top }
b { display: inline-block; min-width: 4.5rem }
td, summary, p { overflow-wrap: anywhere }
pre { padding: .75rem; background: #8882; white-space: pre-wrap; overflow-wrap: anywhere }
@media (max-width: 40rem) { table, tbody, tr, td { display: block } tr { margin: .6rem 0 } td { padding: 0 } }
</style><h1>dueline API</h1><p>The same as data: <a href="openapi.json">openapi.json</a></p>
<h2>To begin</h2>
<p>Send your key with every request, as <code>Authorization: Bearer KEY</code>. Whoever runs the gateway makes keys with
<code>dueline key</code>. To a gateway that has no keys, send none. <code>URL</code> is this page's address without
<code>/docs</code>.</p>
<pre>curl URL/v1/tasks -H "Authorization: Bearer KEY" -H "Idempotency-Key: order-7" \\
  --json '{"task_id": "remind-7", "delay_ms": 600000,
           "target": {"type": "handler", "name": "remind"}, "args": {"booking": 7}}'
curl URL/v1/tasks/remind-7 -H "Authorization: Bearer KEY"
curl -X DELETE URL/v1/tasks/remind-7 -H "Authorization: Bearer KEY"</pre>
<p>Times are RFC 3339 with an offset, and durations are milliseconds. An answer of 202 means that Kafka has the command,
and that no agent has answered yet. An error is a <a href="#ProblemDetails">ProblemDetails</a>. After 429 or 503, wait
for <code>Retry-After</code> seconds and send the same request again. A list goes on while it has a
<code>next_cursor</code>: give that as <code>cursor</code>.</p>"""


def page(document: dict[str, Any]) -> str:
    routes = (
        _route(method, path, each) for path, methods in document["paths"].items() for method, each in methods.items()
    )
    types = (_definition(name, schema) for name, schema in sorted(document["components"]["schemas"].items()))
    return "\n".join([_HEAD, "<h2>Routes</h2>", *routes, "<h2>Types</h2>", *types])


def _route(method: str, path: str, operation: dict[str, Any]) -> str:
    def rows() -> Iterator[tuple[str, str, str]]:
        for each in operation.get("parameters", ()):
            yield (
                f"{each['name']} in the {each['in']}",
                _type(each["schema"]),
                each.get("description") or _rule(each["schema"]),
            )
        for label, part in [("body", operation.get("requestBody", {})), *operation["responses"].items()]:
            for content in part.get("content", {}).values():
                yield label, _type(content["schema"]), part.get("description", "")
            for name, header in part.get("headers", {}).items():
                yield f"{name} with {label}", _type(header["schema"]), header.get("description", "")

    title = f"<b>{method.upper()}</b><code>{escape(path)}</code> {_text(operation['summary'])}"
    text = _text(operation.get("description", ""))
    return f"<details><summary>{title}</summary><p>{text}</p>{_table(rows())}</details>"


def _definition(name: str, schema: dict[str, Any]) -> str:
    required = schema.get("required", ())
    fields = schema.get("properties", {}).items()
    rows = [(field + " (required)" * (field in required), _type(each), _meaning(field, each)) for field, each in fields]
    body = _table(rows) if rows else f"<p>{_type(schema)}</p>"
    return f'<h3 id="{escape(name)}">{escape(name)}</h3><p>{_text(schema.get("description", ""))}</p>{body}'


def _meaning(field: str, schema: dict[str, Any]) -> str:
    rule = _rule(schema)
    return " ".join(filter(None, [MEANINGS.get(field), rule and f"It is {rule}."]))


def _text(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _table(rows: Iterable[tuple[str, str, str]]) -> str:
    """The middle cell is markup already."""
    cells = (f"<tr><td><code>{escape(name)}</code><td>{kind}<td>{_text(text)}" for name, kind, text in rows)
    return f"<table>{''.join(cells)}</table>"


def _type(schema: dict[str, Any]) -> str:
    if reference := schema.get("$ref"):
        name = escape(reference.rpartition("/")[2])
        return f'<a href="#{name}">{name}</a>'
    if options := schema.get("anyOf"):
        return " or ".join(_type(each) for each in options if "const" not in each)
    if "items" in schema:
        return f"array of {_type(schema['items'])}"
    return escape(
        " | ".join(map(str, schema.get("enum", ()))) or schema.get("format") or schema.get("type", "any JSON")
    )


def _rule(schema: dict[str, Any]) -> str:
    return str(schema.get("description") or next(filter(None, map(_rule, schema.get("anyOf", ()))), ""))
