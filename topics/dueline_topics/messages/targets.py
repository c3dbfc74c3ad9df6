"""What carries a task out. A task with no target is only emitted."""

import re
from ipaddress import IPv4Address
from typing import Annotated, Final, Literal, Self, final
from urllib.parse import SplitResult, urlsplit

from msgspec import Meta, Struct, field, json
from msgspec.structs import replace

from dueline_topics.limits import TARGET_BYTES_MAX
from dueline_topics.messages.texts import Label

HIDDEN: Final = "***"
LONG_SEGMENT: Final = re.compile(r"[^/]{16,}")
"""A part of a URL's path that is long enough to be a secret, as those of chat services' webhooks are."""

Method = Annotated[
    Literal["POST", "PUT", "PATCH", "DELETE", "GET", "HEAD"], Meta(description="POST, PUT, PATCH, DELETE, GET or HEAD")
]

_SCRIPT_NAME: Final = re.compile(r"\w[\w.-]{0,199}", re.ASCII)
_TOPIC_NAME: Final = re.compile(r"(?!\.\.?$)[\w.-]{1,249}", re.ASCII)
_HOST: Final = re.compile(rb"[\w.-]+|[0-9a-f:.]+")
_NUMERIC: Final = re.compile(r"[0-9.]+")
HEADER_NAME: Final = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE: Final = re.compile(r"[\t -~]*")
_OUR_HEADERS: Final = re.compile(
    "host|content-length|transfer-encoding|connection|keep-alive|upgrade|te|trailer|expect|proxy-.*"
    "|webhook-(id|timestamp|signature)"
)
_QUERY_VALUE: Final = re.compile(r"(^|&)([^&=]*=)?[^&]+")


class _Target(Struct, tag_field="type", frozen=True, forbid_unknown_fields=True):
    def check(self) -> None:
        """Raises a `ValueError` that names the cause, and quotes no secret."""
        if (size := len(json.encode(self))) > TARGET_BYTES_MAX:
            raise ValueError(f"`target` has {size:,} bytes; the limit is {TARGET_BYTES_MAX:,}")

    def shown(self) -> Self:
        """As logs, events and `get` have it."""
        return self

    def label(self) -> str:
        """What its runs are counted under: a handler, a webhook's host, a script or a topic."""
        return str(self)


class HandlerTarget(_Target, tag="handler", frozen=True):
    """Run the task on a worker that has a handler of this name."""

    name: Label

    def check(self) -> None:
        pass

    def __str__(self) -> str:
        return f"handler {self.name}"


class WebhookTarget(_Target, tag="webhook", frozen=True):
    """Have a runner send the payload to this URL."""

    url: str
    method: Method = "POST"
    headers: dict[str, str] = field(default_factory=dict)

    def check(self) -> None:
        super().check()
        has_login = _checked_url(self.url).username is not None
        names = set()
        for name, value in self.headers.items():
            if not HEADER_NAME.fullmatch(name):
                raise ValueError(
                    "a name in `target.headers` is empty, or has a space, a colon or another odd character"
                )
            if _OUR_HEADERS.fullmatch(name.lower()):
                raise ValueError(f"`target.headers` cannot set {name}, which is the runner's to decide")
            if not _HEADER_VALUE.fullmatch(value):
                raise ValueError(f"the value of the header {name} must be printable ASCII, on one line")
            if name.lower() in names:
                raise ValueError(f"`target.headers` has {name} twice")
            names.add(name.lower())
        if has_login and "authorization" in names:
            raise ValueError("give a login in `target.url` or an Authorization header, not both")

    def shown(self) -> Self:
        return replace(self, url=hidden_url(self.url), headers=dict.fromkeys(self.headers, HIDDEN))

    def __str__(self) -> str:
        return f"webhook {self.method} {hidden_url(self.url)}"

    def label(self) -> str:
        return f"webhook {(urlsplit(self.url).hostname or '')[:253]}"

    def __repr__(self) -> str:
        shown = self.shown()
        return f"WebhookTarget(url={shown.url!r}, method={shown.method!r}, headers={shown.headers!r})"


class ScriptTarget(_Target, tag="script", frozen=True):
    """Have a runner run the program that it knows by this name, with the payload on standard input."""

    name: str
    args: list[str] = field(default_factory=list)

    def check(self) -> None:
        super().check()
        if not _SCRIPT_NAME.fullmatch(self.name):
            raise ValueError(
                "`target.name` must be a name and not a path or a command line: up to 200 ASCII letters, digits, "
                "'_', '.' or '-', with neither of the last two first"
            )
        if any("\0" in each for each in self.args):
            raise ValueError("`target.args` cannot hold a zero byte")

    def __str__(self) -> str:
        return f"script {self.name}"


@final
class MessageTarget(_Target, tag="message", frozen=True):
    """Have the agent write the payload to this Kafka topic, exactly once."""

    topic: str
    key: str | None = None
    headers: dict[str, str] = field(default_factory=dict)

    def check(self) -> None:
        super().check()
        if not _TOPIC_NAME.fullmatch(self.topic):
            raise ValueError("`target.topic` must be 1 to 249 ASCII letters, digits, '.', '_' or '-'")
        if not all(name and name.isprintable() for name in self.headers):
            raise ValueError("a name in `target.headers` is empty or has a control character")

    def __str__(self) -> str:
        return f"message to {self.topic}"


TrackedTarget = HandlerTarget | WebhookTarget | ScriptTarget
"""These are offered to workers, and run under a lease."""
Target = TrackedTarget | MessageTarget


def hidden_url(url: str) -> str:
    """Without its login, the long segments of its path, the values in its query, and its fragment."""
    try:
        parts = urlsplit(url)
        has_place = bool(parts.netloc) and parts.port != 0 and "@" not in parts.fragment
    except ValueError:
        has_place = False
    if not has_place:
        return HIDDEN  # There is no telling where a password ends.
    _, at, place = parts.netloc.rpartition("@")
    query = _QUERY_VALUE.sub(lambda match: f"{match[1]}{match[2] or ''}{HIDDEN}", parts.query)
    path = LONG_SEGMENT.sub(HIDDEN, parts.path)
    return parts._replace(netloc=(HIDDEN + at if at else "") + place, path=path, query=query, fragment="").geturl()


def _checked_url(url: str) -> SplitResult:
    if not url.isprintable() or " " in url or "\\" in url:
        raise ValueError("`target.url` has a space, a backslash or a control character; write it with % escapes")
    try:
        parts = urlsplit(url)
        is_sound = parts.port != 0 and _HOST.fullmatch((parts.hostname or "").encode("idna"))
        if _NUMERIC.fullmatch(parts.hostname or ""):
            IPv4Address(parts.hostname)  # Programs disagree on forms such as 127.1.
    except ValueError:
        is_sound = None
    if not url.lower().startswith(("http://", "https://")):
        raise ValueError("`target.url` must begin with http:// or https://")
    if not is_sound:
        raise ValueError("`target.url` has no valid host, or a wrong port")
    return parts
