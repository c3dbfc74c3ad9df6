"""The flags that commands share, and the types of their values."""

import functools
from collections.abc import Callable
from typing import Any, Final

import click
from msgspec import DecodeError, Raw, json

from dueline import ConfigError
from dueline.settings import load_settings
from dueline_topics.durations import parse_duration
from dueline_topics.validation import parse_name

_SETTING_FLAGS: Final = (
    "brokers",
    "namespace",
    "timeout",
    "clock",
    "state_dir",
    "lost_changelog",
    "allow_topics",
    "allow_hosts",
    "scripts_dir",
    "allow_scripts",
    "database",
    "attempts_database",
    "outbox_database",
    "redis",
    "root_path",
    "url",
    "log_format",
    "metrics_port",
    "metrics_host",
)


Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def all_of(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


class Parsed(click.ParamType):
    """The type of a flag whose text a function parses."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _time(text: str) -> int | str:
    return int(text) if text.isascii() and text.isdigit() else text


def _payload(text: str) -> Raw:
    try:
        return json.decode(text, type=Raw)
    except (DecodeError, RecursionError) as error:
        raise ValueError(f"""{error}. Give JSON, such as '{{"id": 7}}', or '"text"' for a string""") from None


def _tag(text: str) -> str:
    """As HTTP spells it."""
    name, has_value, value = text.partition("=")
    if not (has_value and value):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return f"{parse_name(name)}:{value}"


DURATION: Final = Parsed("duration", parse_duration)
TIME: Final = Parsed("time", _time)
PAYLOAD: Final = Parsed("json", _payload)
NAME: Final = Parsed("name", parse_name)
TAG: Final = Parsed("tag", _tag)
PARTITIONS: Final = click.IntRange(1, 10_000)

json_option: Final = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
log_option: Final = click.option(
    "--log-format", type=click.Choice(["text", "json"]), help="Of standard error.  [default: text]"
)
monitoring_options: Final = all_of(
    click.option("--metrics-port", type=click.IntRange(0, 65535), help="Serve /metrics, /healthz and /readyz there."),
    click.option("--metrics-host", metavar="HOST", help="The address for --metrics-port.  [default: 127.0.0.1]"),
    log_option,
)


def settings_among(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: flags[name] for name in _SETTING_FLAGS if flags.get(name) not in (None, ())}


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the common flags, and passes the command `settings` in place of every flag that is a setting."""

    @click.option("--brokers", metavar="HOST:PORT", help="Kafka's address.  [default: localhost:9092]")
    @click.option("--namespace", metavar="NAME", help="The prefix of every topic.  [default: dueline]")
    @click.option("--config", metavar="FILE", help="A file of settings.  [default: dueline.toml]")
    @functools.wraps(command)
    def run(config: str | None, **flags: Any) -> None:
        try:
            settings = load_settings(config, None, **settings_among(flags))
        except ConfigError as error:
            raise click.UsageError(str(error)) from None
        command(settings=settings, **{name: flag for name, flag in flags.items() if name not in _SETTING_FLAGS})

    return run
