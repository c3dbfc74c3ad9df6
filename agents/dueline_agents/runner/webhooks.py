"""One attempt at a webhook."""

import asyncio
import contextlib
import time
from email.utils import mktime_tz, parsedate_tz
from importlib.metadata import version
from typing import Final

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
from dueline_agents.runner.scrubbing import login_in, scrubbed, secrets_of
from dueline_agents.runner.signing import Signer
from dueline_topics import WebhookTarget
from dueline_topics.commands import NO_PAYLOAD
from dueline_topics.limits import KIB

RESPONSE_BYTES_MAX: Final = 4 * KIB
RETRY_AFTER_S_MAX: Final = 3_600

_HOSTS_TO_FILL_THE_SLOTS: Final = 4
_RETRIED_4XX: Final = (408, 429)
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
        secrets = []
        try:
            url = URL(target.url, encoded=target.url.isascii())
            secrets = secrets_of(target, url)
            async with self._lanes.place((url.host, url.port)):
                return await self._request(target, url, payload, run, secrets)
        except Crowded as crowded:
            return Report("released", retry_after_ms=round(crowded.return_in_s * 1000))
        except asyncio.CancelledError:
            return Report("canceled")
        except ClientConnectorError as error:
            cause = f"cannot connect to {error.host}:{error.port}: {error.os_error}"
            return Report("failed", cause, permanent=was_refused(error.os_error))
        except (ClientError, OSError, ValueError) as error:
            cause = str(getattr(error, "message", None) or error)  # The whole error would quote the URL.
            cause = scrubbed(f"the request failed: {type(error).__name__}: {cause}", secrets, RESPONSE_BYTES_MAX)
            return Report("failed", cause, permanent=isinstance(error, InvalidURL))

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def _request(self, target: WebhookTarget, url: URL, payload: bytes, run: Run, secrets: list[str]) -> Report:
        has_body = target.method in ("POST", "PUT", "PATCH") or payload != bytes(NO_PAYLOAD)
        headers = CIMultiDict({"User-Agent": _USER_AGENT, "Accept-Encoding": "identity"})
        if has_body:
            headers["Content-Type"] = "application/json"
        if run.traceparent:
            headers["traceparent"] = run.traceparent
        if login := login_in(url):
            headers["Authorization"] = f"Basic {login}"
        headers.update(target.headers)
        headers.update(self._signer.headers(run.tenant, run.run_id, int(time.time()), payload * has_body))
        url = url.with_user(None).with_fragment(None) if login or url.fragment else url
        session = self._session(is_trusted=self._hosts.trusts(url.host or ""))
        data = payload if has_body else None
        async with session.request(target.method, url, data=data, headers=headers, allow_redirects=False) as response:
            body = await _start_of(response, RESPONSE_BYTES_MAX + len(secrets[0] if secrets else ""))
            return _verdict(response, scrubbed(body, secrets, RESPONSE_BYTES_MAX))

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
            # It would send a PUT or a DELETE again if the receiver hung up, and has no public setting for that.
            self._sessions[is_trusted]._retry_connection = False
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


async def _start_of(response: ClientResponse, size_bytes: int) -> str:
    try:
        body = await response.content.readexactly(size_bytes)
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
