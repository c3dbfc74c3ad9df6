"""The OpenAPI document, made from the routes and the types that they use."""

import re
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, Final

from msgspec import json, structs

from dueline_agents.gateway.http import Route, problems, queries, views
from dueline_topics.messages import Name, TaskId

_ANY_ROUTES_PROBLEMS: Final = (400, 401, 403, 404, 413, 429, 503)
_IN_PATH: Final = {"task_id": TaskId, "queue": Name}
_JSON: Final = "application/json"
_LOCATION: Final = {"Location": {"schema": {"type": "string"}}}
_REPLAYED: Final = {
    "description": "Sent if the idempotency key had been used, so that nothing was changed.",
    "schema": {"type": "string", "enum": ["true"]},
}


class _Schemas:
    """A collector of JSON schemas. `components` fills in each that it gave, so that all share their definitions."""

    def __init__(self) -> None:
        self._wanted: list[tuple[Any, dict[str, Any]]] = []

    def of(self, kind: Any) -> dict[str, Any]:
        schema: dict[str, Any] = {}
        self._wanted.append((kind, schema))
        return schema

    def components(self) -> dict[str, Any]:
        kinds = [kind for kind, _ in self._wanted]
        schemas, components = json.schema_components(kinds, ref_template="#/components/schemas/{name}")
        for (_, empty), schema in zip(self._wanted, schemas, strict=True):
            empty.update(schema)
        return components


def document(routes: Sequence[Route], root_path: str = "", *, has_keys: bool) -> dict[str, Any]:
    schemas, paths = _Schemas(), dict[str, dict[str, Any]]()
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas, has_keys)
    healthy = _response(200, _JSON, schemas.of(views.Health))
    unready = _response(503, problems.MEDIA_TYPE, schemas.of(problems.ProblemDetails))
    metrics = _response(200, "text/plain", {"type": "string"})
    for path, summary, responses in (
        ("/healthz", "Whether this process is alive.", {"200": healthy}),
        ("/readyz", "Whether it can reach Kafka, and so take commands.", {"200": healthy, "503": unready}),
        ("/metrics", "Its metrics, for Prometheus.", {"200": metrics}),
    ):
        paths[path] = {"get": {"operationId": path[1:], "summary": summary, "responses": responses}}
    for status, created in paths["/v1/tasks"]["post"]["responses"].items():
        if status in ("201", "202", "400", "403", "409"):
            created["headers"] = {views.REPLAYED: _REPLAYED} | (_LOCATION if status < "400" else {})
    return {
        "openapi": "3.1.0",
        "info": {"title": "dueline", "version": version("dueline"), "description": "Do this at that time."},
        "servers": [{"url": root_path or "/"}],
        "paths": paths,
        "components": {
            "schemas": schemas.components(),
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: _Schemas, has_keys: bool) -> dict[str, Any]:
    parameters = [
        *(
            {"name": name, "in": "path", "required": True, "schema": schemas.of(_IN_PATH[name])}
            for name in re.findall(r"{(\w+)}", route.path)
        ),
        *(_in_query(route, each, schemas) for each in structs.fields(route.query)),
        *(
            {"name": name, "in": "header", "description": text, "schema": {"type": "string"}}
            for name, text in route.headers.items()
        ),
    ]
    responses = {status: _response(status, _JSON, schemas.of(kind)) for status, kind in route.responses.items()}
    for status in (*_ANY_ROUTES_PROBLEMS, *route.problems):
        responses[status] = _response(status, problems.MEDIA_TYPE, schemas.of(problems.ProblemDetails))
    operation: dict[str, Any] = {
        "operationId": route.handle.__name__,
        "summary": route.handle.__doc__,
        "description": f"Needs the scope {route.scope or 'read for a get, and write for any other command'}.",
        "security": [{"key": []}] if has_keys else [],
        "parameters": parameters,
        "responses": {str(status): responses[status] for status in sorted(responses)},
    }
    if route.body is not None:
        operation["requestBody"] = {"required": True, "content": {_JSON: {"schema": schemas.of(route.body)}}}
    return operation


def _when_given(kind: Any) -> Any:
    """A query has no null."""
    return kind.__args__[0] if type(None) in getattr(kind, "__args__", ()) else kind


def _in_query(route: Route, field: structs.FieldInfo, schemas: _Schemas) -> dict[str, Any]:
    schema = schemas.of(_when_given(field.type))
    if queries.may_be_empty(route.query, field.name):
        schema = {"anyOf": [schema, {"const": ""}]}
    return {"name": field.name, "in": "query", "schema": schema}


def _response(status: int, media_type: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": HTTPStatus(status).phrase, "content": {media_type: {"schema": schema}}}
