"""Who is asking, and what they may do."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address
from typing import Final

from dueline_agents.gateway.config import Key, Scope
from dueline_agents.gateway.http.keys import Keys
from dueline_agents.gateway.http.problems import UNAUTHORIZED, Problem
from dueline_topics import Code


@dataclass(frozen=True, slots=True)
class Caller:
    """The sender of a request, as its key identifies it."""

    key: Key

    @property
    def is_admin(self) -> bool:
        return "admin" in self.key.scopes

    def can(self, scope: Scope) -> bool:
        return scope in self.key.scopes or (scope == "read" and self.is_admin)

    def require(self, scope: Scope) -> None:
        if not self.can(scope):
            raise Problem(Code.FORBIDDEN, f"this key does not have the scope {scope}")

    def tenant(self, asked: str | None) -> str:
        """The one that a request about a task acts for."""
        if asked not in (None, self.key.tenant) and not self.is_admin:
            raise Problem(Code.FORBIDDEN, f"the key in use is for the tenant {self.key.tenant}, and not for {asked}")
        return self.key.tenant if asked is None else asked

    def tenants(self, asked: str | None) -> str | None:
        """The one that a list covers, or None for all."""
        return None if asked is None and self.is_admin else self.tenant(asked)


_LOCAL: Final = Caller(Key("", scopes=frozenset({"read", "write", "admin"})))


def identify(keys: Keys, headers: Mapping[str, str]) -> Caller:
    """A gateway with no keys lets in only those who send none, since a key that is sent may be a revoked one."""
    if not keys.are_required:
        _refuse_other_sites(headers)
        if headers.get("authorization"):
            raise Problem(UNAUTHORIZED, "this gateway has no keys, so it does not know the one that was sent")
        return _LOCAL
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or (key := keys.find(given)) is None:
        raise Problem(UNAUTHORIZED, "send a valid key as `Authorization: Bearer KEY`")
    return Caller(key)


@lru_cache(16)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _refuse_other_sites(headers: Mapping[str, str]) -> None:
    """With no key to ask for, any web page could otherwise act through a browser on this machine."""
    place = headers.get("host", "localhost")
    name, _, port = place.rpartition(":")
    if (
        not is_loopback(name if port.isdigit() else place)
        or headers.get("origin", f"http://{place}") != f"http://{place}"
    ):
        raise Problem(
            Code.FORBIDDEN, "a gateway with no keys answers only at a loopback name, and no other site's page"
        )
