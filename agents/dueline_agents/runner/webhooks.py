"""One attempt at a webhook."""

import asyncio
import contextlib
import time
from base64 import b64encode
from email.utils import mktime_tz, parsedate_tz
from importlib.metadata import version
from typing import Final
from urllib.parse import unquote, unquote_to_bytes

from aiohttp import (
    ClientConnectorError,
    ClientError,
    ClientResponse,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    InvalidURL,
    TCPConnector,
)
from aiohttp.abc import AbstractResolver
from msgspec import json
from multidict import CIMultiDict
from yarl import URL

from dueline import Run
from dueline.worker.call import Report
from dueline_agents.runner.addresses import AllowedHosts, was_refused
from dueline_agents.runner.lanes import Crowded, Lanes
from dueline_agents.runner.signing import Signer
from dueline_topics import WebhookTarget
from dueline_topics.commands import NO_PAYLOAD
from dueline_topics.limits import KIB
from dueline_topics.targets import HIDDEN

RESPONSE_BYTES_MAX: Final = 4 * KIB
RETRY_AFTER_S_MAX: Final = 3_600

_HOSTS_TO_FILL_THE_SLOTS: Final = 4
_RETRIED_4XX: Final = (408, 429)
# A shorter value is no secret, and hiding it would garble the text around it.
_SECRET_CHARS_MIN: Final = 6
_USER_AGENT: Final = f"dueline/{version('dueline')}"


class Webhooks:
    def __init__(
        self, hosts: AllowedHosts, signer: Signer, slots: int, resolver: AbstractResolver | None = None
    ) -> None:
        self._hosts = hosts
        self._signer = signer
        self._resolver = resolver
        self._lanes = Lanes(max(1, slots // _HOSTS_TO_FILL_THE_SLOTS))
        self._sessions: dict[bool, ClientSession] = {}

    async def call(self, target: WebhookTarget, payload: bytes, run: Run) -> Report:
        """It has no timeout of its own: cancel it."""
        try:
            url = URL(target.url, encoded=target.url.isascii())
            async with self._lanes.place((url.host, url.port)):
                return await self._request(target, url, payload, run)
        except Crowded as crowded:
            return Report("released", retry_after_ms=round(crowded.return_in_s * 1000))
        except asyncio.CancelledError:
            return Report("canceled")
        except ClientConnectorError as error:
            cause = f"cannot connect to {error.host}:{error.port}: {error.os_error}"
            return Report("failed", cause, permanent=was_refused(error.os_error))
        except (ClientError, OSError, ValueError) as error:
            cause = str(getattr(error, "message", None) or error)  # The whole error would quote the URL.
            cause = _scrubbed(f"the request failed: {type(error).__name__}: {cause}", target)
            return Report("failed", cause, permanent=isinstance(error, InvalidURL))

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def _request(self, target: WebhookTarget, url: URL, payload: bytes, run: Run) -> Report:
        has_body = target.method in ("POST", "PUT", "PATCH") or payload != bytes(NO_PAYLOAD)
        headers = CIMultiDict({"User-Agent": _USER_AGENT, "Accept-Encoding": "identity"})
        if has_body:
            headers["Content-Type"] = "application/json"
        if run.traceparent:
            headers["traceparent"] = run.traceparent
        if login := _login(url):
            headers["Authorization"] = f"Basic {login}"
        headers.update(target.headers)
        headers.update(self._signer.headers(run.tenant, run.run_id, int(time.time()), payload * has_body))
        url = url.with_user(None).with_fragment(None) if login or url.fragment else url
        session = self._session(is_trusted=self._hosts.trusts(url.host or ""))
        data = payload if has_body else None
        async with session.request(target.method, url, data=data, headers=headers, allow_redirects=False) as response:
            return _verdict(response, _scrubbed(await _start_of(response), target))

    def _session(self, *, is_trusted: bool) -> ClientSession:
        """Trusted names have a pool of their own, since a socket's factory is not told the name."""
        if is_trusted not in self._sessions:
            factory = None if is_trusted else self._hosts.open_socket
            self._sessions[is_trusted] = ClientSession(
                connector=TCPConnector(limit=0, socket_factory=factory, resolver=self._resolver),
                cookie_jar=DummyCookieJar(),
                timeout=ClientTimeout(),
                auto_decompress=False,
            )
        return self._sessions[is_trusted]


def retry_after_ms(header: str, now_s: float) -> int | None:
    """None unless it names a moment that is still to come."""
    wait_s = 0.0
    with contextlib.suppress(ValueError, OverflowError):
        if header.isascii() and header.isdigit():
            wait_s = float(header)
        elif date := parsedate_tz(header):
            wait_s = mktime_tz(date) - now_s
    return round(min(wait_s, RETRY_AFTER_S_MAX) * 1000) if wait_s > 0 else None


async def _start_of(response: ClientResponse) -> str:
    try:
        body = await response.content.readexactly(RESPONSE_BYTES_MAX)
    except asyncio.IncompleteReadError as end:
        body = end.partial
    return body.decode(errors="replace")


def _verdict(response: ClientResponse, body: str) -> Report:
    status = response.status
    if 200 <= status < 300:
        return Report("succeeded", result=json.encode({"status": status, "body": body}))
    hint = ", and redirects are not followed" if 300 <= status < 400 else ""
    return Report(
        "failed",
        f"the receiver answered {status}{hint}" + (f": {body}" if body else ""),
        permanent=400 <= status < 500 and status not in _RETRIED_4XX,
        retry_after_ms=retry_after_ms(response.headers.get("Retry-After", "").strip(), time.time()),
    )


def _login(url: URL) -> str | None:
    if url.raw_user is None and url.raw_password is None:
        return None
    return b64encode(unquote_to_bytes(f"{url.raw_user or ''}:{url.raw_password or ''}")).decode()


def _scrubbed(text: str, target: WebhookTarget) -> str:
    """A receiver may quote the request back."""
    if not text or not (target.headers or "@" in target.url or "?" in target.url):
        return text
    url = URL(target.url, encoded=True)
    in_url = [
        url.raw_password or url.raw_user or "",
        *(each.partition("=")[2] or each for each in url.raw_query_string.split("&")),
    ]
    values = [value for name, value in target.headers.items() if name.lower() not in ("content-type", "accept")]
    secrets = {
        *in_url,
        *map(unquote, in_url),
        _login(url) or "",
        *values,
        *(value.rpartition(" ")[2] for value in values),
    }
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SECRET_CHARS_MIN:
            text = text.replace(secret, HIDDEN)
    return text
