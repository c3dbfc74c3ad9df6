"""How commands ask a gateway."""

import itertools
from collections.abc import Iterator, Mapping
from http.client import HTTPException
from typing import Any, Final, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import click
from msgspec import DecodeError, Raw, Struct, json

from dueline import DuelineError
from dueline.settings import Settings
from dueline_agents.cli.options import NAME, TAG, all_of
from dueline_topics import State

T = TypeVar("T")

_PAGE: Final = 1_000

url_option: Final = click.option(
    "--url", metavar="URL", help="The gateway. DUELINE_API_KEY has your key.  [default: http://localhost:8080]"
)
FILTERS: Final = ("state", "queue", "handler", "prefix", "tag", "since", "until", "kind")
filter_options: Final = all_of(
    click.option(
        "--state", type=click.Choice([state.value for state in State]), multiple=True, help="May be repeated."
    ),
    click.option("--queue", type=NAME),
    click.option("--handler", metavar="NAME"),
    click.option("--prefix", metavar="TEXT", help="Of the id."),
    click.option("--tag", type=TAG, multiple=True, metavar="NAME=VALUE", help="May be repeated, and all must match."),
    click.option("--since", metavar="TIME", help="Ended or due from then: RFC 3339, or how long ago, such as 1d."),
    click.option("--until", metavar="TIME", help="Ended or due before then."),
    click.option("--kind", type=click.Choice(["schedule"]), help="With --state failed, those whose last run failed."),
)


class _Page(Struct):
    """One page of a gateway's list."""

    items: list[Raw]
    next_cursor: str | None


def items_of(settings: Settings, path: str, query: Mapping[str, Any], limit: int | None) -> Iterator[Raw]:
    def pages() -> Iterator[Raw]:
        given = {**query, "limit": min(limit or _PAGE, _PAGE)}
        while True:
            page = call(settings, "GET", path, given, _Page)
            yield from page.items
            if page.next_cursor is None:
                return
            given["cursor"] = page.next_cursor

    return itertools.islice(pages(), limit)


def call(settings: Settings, method: str, path: str, query: Mapping[str, Any], kind: type[T]) -> T:
    given = {name: value for name, value in query.items() if value is not None}
    request = Request(f"{settings.url}{path}?{urlencode(given, doseq=True, errors='replace')}", method=method)
    if settings.api_key:
        request.add_unredirected_header("Authorization", f"Bearer {settings.api_key}")
    try:
        try:
            with urlopen(request, timeout=settings.timeout.total_seconds()) as response:
                return json.decode(response.read(), type=kind)
        except HTTPError as error:
            hint = f"; {'check' if settings.api_key else 'set'} DUELINE_API_KEY" * (error.code == 401)
            raise DuelineError(
                f"the gateway answered {error.code}: {json.decode(error.read())['detail']}{hint}"
            ) from None
    except (DecodeError, KeyError, TypeError):
        raise DuelineError(f"{settings.url} does not answer as a dueline gateway") from None
    except (OSError, HTTPException, ValueError) as error:
        raise DuelineError(f"cannot reach a gateway at {settings.url}: {getattr(error, 'reason', error)}") from None
