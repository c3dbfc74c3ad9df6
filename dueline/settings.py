"""Settings. They come from arguments and flags first, then `DUELINE_*` variables, then `dueline.toml`."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from pathlib import Path
from typing import Any, Final

from dueline.core import Policy
from dueline.errors import ConfigError
from dueline_topics import Names
from dueline_topics.durations import as_timedelta, milliseconds, parse_duration
from dueline_topics.presence import BEAT_MS
from dueline_topics.validation import AllowedTopics, check_pattern

_PREFIX: Final = "DUELINE_"
_TABLES: Final = ("kafka", "gateway")
_DEFAULT_FILE: Final = Path("dueline.toml")

_KAFKA_VARIABLE: Final = re.compile(rf"{_PREFIX}KAFKA_((?:SECURITY|SASL|SSL)_\w+)")
# NAME=VALUE as Kubernetes sets it for a Service, and Docker for a link. A Service named dueline-metrics gives every
# pod DUELINE_METRICS_PORT=tcp://10.0.0.7:9100, and one named dueline-kafka-ssl gives DUELINE_KAFKA_SSL_SERVICE_HOST.
_SERVICE_LINK: Final = re.compile(
    r"""\w+_(
        PORT=(tcp|udp|sctp)://\S+:\d+
        | (PORT_\d+_(TCP|UDP|SCTP) | SERVICE_(HOST|PORT) | ENV)(_[^=]*)?=.*
        | NAME=/[^/]+/[^/]+
    )""",
    re.VERBOSE | re.DOTALL,
)


def _brokers(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else value
    if not isinstance(text, str) or not text.strip(", "):
        raise ValueError("give HOST:PORT, or several with commas between them")
    return text


def _namespace(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", value):
        raise ValueError(f"{value!r} is not 1 to 100 ASCII letters, digits, '.', '-' or '_'")
    return value


def _one_of(*choices: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if value not in choices:
            raise ValueError(f"{value!r} is neither {' nor '.join(map(repr, choices))}")
        return str(value)

    return read


def _port(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", str(value)) or int(str(value)) > 65_535:
        raise ValueError(f"{value!r} is not a port, from 0 to 65535")
    return int(str(value))


def _duration(value: Any) -> timedelta:
    duration = parse_duration(value) if isinstance(value, str) else as_timedelta(value)
    if not timedelta(0) < duration <= timedelta(days=3650):
        raise ValueError("it must be more than zero, and at most 3650d")
    return duration


def _count(value: object) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", str(value)):
        raise ValueError(f"{value!r} is not a whole number from 1 to 999999999")
    return int(str(value))


def _standbys(value: object) -> int:
    if not re.fullmatch(r"[0-9]", str(value)):
        raise ValueError(f"{value!r} is not a whole number from 0 to 9")
    return int(str(value))


def _failover_after(value: Any) -> timedelta:
    if (duration := _duration(value)) < timedelta(milliseconds=3 * BEAT_MS):
        raise ValueError(f"it must be at least {3 * BEAT_MS}ms, since agents show life every {BEAT_MS}ms")
    if duration > timedelta(minutes=5):
        hint = "; a bare number is in seconds" if isinstance(value, int | float) else ""
        raise ValueError(f"it must be at most 5m, since a dead agent's tasks wait so long{hint}")
    return duration


def _switch(value: object) -> bool:
    if (text := str(value).lower()) not in ("true", "false"):
        raise ValueError(f"{value!r} is neither true nor false")
    return text == "true"


def _folder(value: Any) -> Path:
    if not isinstance(value, str | Path):
        raise ValueError(f"{value!r} is not a path")
    return Path(value).expanduser()


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip().isprintable():
        raise ValueError("give one line of text")
    return value.strip()


def _key(value: object) -> str:
    if not (key := _text(value)).isascii():
        raise ValueError("a key has only ASCII characters; was it cut short?")
    return key


def _url(value: object) -> str:
    if not re.fullmatch(r"https?://[!-~]+", url := _text(value)) or "@" in url:
        raise ValueError("give a URL such as http://localhost:8080, with no login")
    return url.rstrip("/")


def _root_path(value: object) -> str:
    if not re.fullmatch(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*/?", path := _text(value)):
        raise ValueError("give a path such as /ops/dueline")
    return path.rstrip("/")


def _words(value: object) -> tuple[str, ...]:
    """The error must not quote the value, which may be a secret."""
    if isinstance(value, str):
        return tuple(value.replace(",", " ").split())
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise ValueError("give a list of strings")
    return tuple(value)


def _patterns(value: object) -> tuple[str, ...]:
    return tuple(map(check_pattern, _words(value)))


def _setting(default: Any, read: Callable[[Any], Any], *, is_secret: bool = False) -> Any:
    return field(default=default, repr=not is_secret, metadata={"read": read})


@dataclass(frozen=True, slots=True)
class Settings:
    """docs/settings.md describes each one."""

    brokers: str = _setting("localhost:9092", _brokers)
    namespace: str = _setting("dueline", _namespace)
    timeout: timedelta = _setting(timedelta(seconds=10), _duration)
    # Kafka takes 10 to 20 s to replace a broker that has died.
    store_timeout: timedelta = _setting(timedelta(seconds=45), _duration)
    clock: str = _setting("broker", _one_of("broker", "manual"))
    log_format: str = _setting("text", _one_of("text", "json"))
    metrics_port: int | None = _setting(None, _port)
    metrics_host: str = _setting("127.0.0.1", _text)
    state_dir: Path | None = _setting(None, _folder)
    lost_changelog: str = _setting("refuse", _one_of("refuse", "skip", "replay"))
    memory_mib: int = _setting(256, _count)
    standbys: int = _setting(1, _standbys)
    failover_after: timedelta = _setting(timedelta(seconds=1), _failover_after)
    keep_finished: timedelta = _setting(timedelta(minutes=15), _duration)
    keep_failed: timedelta = _setting(timedelta(days=14), _duration)
    keep_idempotency_keys: timedelta = _setting(timedelta(hours=24), _duration)
    resize_grace: timedelta = _setting(timedelta(minutes=6), _duration)
    create_topics: bool = _setting(True, _switch)
    queues_max: int = _setting(100, _count)
    allow_topics: tuple[str, ...] = _setting((), _patterns)
    allow_hosts: tuple[str, ...] = _setting((), _words)
    webhook_secret: tuple[str, ...] = _setting((), _words, is_secret=True)
    scripts_dir: Path | None = _setting(None, _folder)
    allow_scripts: tuple[str, ...] = _setting((), _words)
    database: str | None = _setting(None, _text, is_secret=True)
    attempts_database: str | None = _setting(None, _text, is_secret=True)
    keep_history: timedelta = _setting(timedelta(days=90), _duration)
    outbox_database: str | None = _setting(None, _text, is_secret=True)
    redis: str | None = _setting(None, _text, is_secret=True)
    gateway_timeout: timedelta = _setting(timedelta(seconds=3), _duration)
    url: str = _setting("http://localhost:8080", _url)
    api_key: str | None = _setting(None, _key, is_secret=True)
    root_path: str = _setting("", _root_path)
    file: Path | None = field(default=None, compare=False)
    """The one that the settings were read from, if any."""
    call_timeout: timedelta | None = None
    """The limit on a whole call, connecting included. It is `timeout`, if that is set and `store_timeout` is not."""
    gateway: Mapping[str, Any] = field(default_factory=dict, repr=False)
    kafka: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def names(self) -> Names:
        return Names(self.namespace)

    @property
    def policy(self) -> Policy:
        kept = (self.keep_finished, self.keep_failed, self.keep_idempotency_keys)
        finished_ms, failed_ms, keys_ms = map(milliseconds, kept)
        # The manual clock would never reach the end of a grace.
        grace_ms = 0 if self.manual_clock else milliseconds(self.resize_grace)
        return Policy(
            finished_ms, failed_ms, keys_ms, grace_ms, self.manual_clock, AllowedTopics(self.names, self.allow_topics)
        )

    @property
    def manual_clock(self) -> bool:
        return self.clock == "manual"


_READERS: Final = {each.name: each.metadata["read"] for each in fields(Settings) if each.metadata}


def load_settings(
    config: str | Path | None = None, kafka: Mapping[str, Any] | None = None, **arguments: object
) -> Settings:
    """An argument that is None, or a variable that is empty, is not set."""
    variables = _variables()
    path = Path(config or variables.get(f"{_PREFIX}CONFIG") or _DEFAULT_FILE)
    is_named = bool(config) or path != _DEFAULT_FILE
    in_file = _read_file(path) if is_named or path.exists() else {}
    values = {}
    for name, read in _READERS.items():
        variable = _PREFIX + name.upper()
        sources = {
            name: arguments.get(name),
            variable: variables.get(variable),
            f"{name} in {path}": in_file.get(name),
        }
        for source, value in sources.items():
            if value is not None and name not in values:
                try:
                    values[name] = read(value)
                except ValueError as error:
                    raise ConfigError(f"{source}: {error}") from None
    if "timeout" in values and "store_timeout" not in values:
        values["store_timeout"] = values["call_timeout"] = values["timeout"]
    in_variables = {
        match[1].lower().replace("_", "."): value
        for variable, value in variables.items()
        if (match := _KAFKA_VARIABLE.fullmatch(variable))
    }
    return Settings(
        **values,
        file=path.absolute() if in_file else None,
        gateway=in_file.get("gateway", {}),
        kafka={**dict(_flatten(in_file.get("kafka", {}))), **in_variables, **(kafka or {})},
    )


def _variables() -> dict[str, str]:
    """dueline's variables that are set. In place of one that a service link has taken, its `_FALLBACK` counts.

    A link's variable beats an image's own, which would otherwise leave the image without its health checks.
    """
    variables = {
        name: os.environ.get(f"{name}_FALLBACK") if _SERVICE_LINK.fullmatch(f"{name}={value}") else value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX)
    }
    return {name: value for name, value in variables.items() if value}


def _read_file(path: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
    known = [*_READERS, *_TABLES]
    for name in table:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            hint = f"did you mean {close[0]}?" if close else "Kafka's own settings go under [kafka]"
            raise ConfigError(f"{path} has an unknown setting, {name}; {hint}")
    for name in _TABLES:
        if not isinstance(table.get(name, {}), dict):
            raise ConfigError(f"{name} in {path} must be a table, written [{name}]")
    return table


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `sasl.username` as a nested table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
