"""From what a form holds to the fields of a command. Only spellings are settled here; the rules are the parser's."""

import re
import shlex
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Final, Literal, TypeVar
from zoneinfo import ZoneInfo

from msgspec import DecodeError, Raw, json

from dueline_agents.gateway.api import Fields
from dueline_agents.gateway.dashboard.pages import now_ms
from dueline_agents.gateway.dashboard.task_page import Verb
from dueline_agents.gateway.http import NoQuery, Problem
from dueline_agents.gateway.http.problems import OUTCOME_UNKNOWN
from dueline_topics import Code
from dueline_topics.calendar import on_the_clock, zone_named
from dueline_topics.durations import milliseconds, parse_duration
from dueline_topics.messages import parse_limit

T = TypeVar("T")

_NAMED: Final = re.compile(r"`([\w.]+)`")
_INPUTS: Final = {
    "execute_at": "at",
    "delay_ms": "delay",
    "every_ms": "every",
    "retry.max_attempts": "max_attempts",
    "target.url": "url",
    "target.topic": "topic",
}
"""By the wire's name for what it gives."""
_LABELS: Final = {
    "task_id": "Id",
    "at": "Time",
    "delay": "Delay",
    "every": "Interval",
    "cron": "Cron expression",
    "timezone": "Time zone",
    "max_attempts": "Attempts",
    "handler": "Handler's name",
    "handler_args": "Arguments",
    "script": "Script's name",
    "url": "URL",
    "on_failure": "Handler for its failure",
    **{
        name: name.capitalize()
        for name in ("payload", "queue", "priority", "tenant", "topic", "limits", "after", "tags")
    },
}


class _TimedForm(NoQuery):
    """A form that gives a time: as a delay, or as a local time in a zone."""

    delay: str = ""
    at: str = ""
    timezone: str = "UTC"
    past: str = ""
    """A time in the past that the sender has been asked about."""

    def read(self, name: str, parse: Callable[[str], T]) -> T:
        try:
            return parse(getattr(self, name).strip())
        except (ValueError, DecodeError, RecursionError, OverflowError) as error:
            cause = error if getattr(self, name).strip() else "fill it in"
            raise Problem(Code.INVALID, f"`{name}`: {cause}") from None

    def _time(self, way: str, *, asks_about_past: bool) -> dict[str, Any]:
        if way == "delay":
            return {"delay_ms": self.read("delay", _duration_ms)}
        zone = self.read("timezone", zone_named)
        moment = self.read("at", lambda text: _on_the_clock(datetime.fromisoformat(text), zone))
        if asks_about_past and moment.timestamp() * 1000 < now_ms() and self.past != self.at:
            self.past = self.at
            raise Problem(
                Code.INVALID, "`at`: that has passed, so the task would run at once. Send this again to do so"
            )
        return {"execute_at": moment.isoformat()}


class Change(_TimedForm, kw_only=True):
    """The form that changes a stored task."""

    verb: Verb
    run_id: str | None = None
    """That of the task which the page showed."""

    def command(self, *, asks_about_past: bool) -> tuple[str, Fields]:
        """Its type and its fields."""
        if self.verb == "reschedule":
            if bool(self.delay) == bool(self.at):
                raise Problem(Code.INVALID, "give either a delay or a time")
            return self.verb, _encoded(self._time("delay" if self.delay else "at", asks_about_past=asks_about_past))
        if self.verb == "run":
            return "reschedule", _encoded({"delay_ms": 0})
        return ("cancel", _encoded({"interrupt": True})) if self.verb == "interrupt" else (self.verb, {})


class NewTask(_TimedForm):
    """The form that schedules a task. `when` and `target` say which of the other inputs count."""

    once: str = ""
    """Made up for each showing of the form, so that to send it twice makes one task."""
    task_id: str = ""
    tenant: str = ""
    queue: str = ""
    priority: str = ""
    payload: str = ""
    when: Literal["now", "delay", "at", "cron", "every"] = "now"
    cron: str = ""
    every: str = ""
    target: Literal["none", "handler", "webhook", "script", "message"] = "none"
    handler: str = ""
    handler_args: str = ""
    url: str = ""
    method: str = "POST"
    script: str = ""
    args: str = ""
    topic: str = ""
    max_attempts: str = ""
    limits: str = ""
    after: str = ""
    on_failure: str = ""
    tags: str = ""

    def fields(self, *, asks_about_past: bool) -> Fields:
        named = {
            name: text for name in ("task_id", "tenant", "queue", "on_failure") if (text := getattr(self, name).strip())
        }
        fields: dict[str, Any] = {**named, **self._trigger(asks_about_past), "target": self._target()}
        if self.priority:
            fields["priority"] = self.read("priority", _whole)
        if self.payload.strip():
            fields["payload"] = self.read("payload", json.Decoder(Raw).decode)
        if self.handler_args.strip() and self.target == "handler":
            fields["args"] = self.read("handler_args", json.Decoder(dict[str, Raw]).decode)
        if self.max_attempts and self.target not in ("none", "message"):
            fields["retry"] = {"max_attempts": self.read("max_attempts", _count)}
        fields["limits"] = self.read("limits", lambda text: list(map(parse_limit, shlex.split(text)))) or None
        fields["after"] = self.read("after", shlex.split) or None
        fields["tags"] = self.read("tags", _tags) or None
        return _encoded(fields)

    def _trigger(self, asks_about_past: bool) -> dict[str, Any]:
        if self.when == "cron":
            return {"cron": self.cron, "timezone": self.timezone.strip()}
        if self.when == "every":
            return {"every_ms": self.read("every", _interval_ms)}
        return {} if self.when == "now" else self._time(self.when, asks_about_past=asks_about_past)

    def _target(self) -> dict[str, Any] | None:
        match self.target:
            case "handler":
                return {"type": self.target, "name": self.read("handler", _filled)}
            case "webhook":
                return {"type": self.target, "url": self.read("url", _filled), "method": self.method}
            case "script":
                return {
                    "type": self.target,
                    "name": self.read("script", _filled),
                    "args": self.read("args", shlex.split),
                }
            case "message":
                return {"type": self.target, "topic": self.read("topic", _filled)}
            case "none":
                return None


def in_the_forms_words(problem: Problem) -> Problem:
    """A refusal names fields as the wire does, and gives advice that is meant for programs."""
    details = problem.details
    if details.code == OUTCOME_UNKNOWN:
        details.detail = "Kafka did not confirm it, so it may or may not take effect. It is safe to send this again"
    details.detail = _NAMED.sub(lambda name: _LABELS.get(_INPUTS.get(name[1], name[1]), name[0]), details.detail)
    details.field = details.field and _INPUTS.get(details.field, details.field)
    return problem


def _on_the_clock(wall: datetime, zone: ZoneInfo) -> datetime:
    """The form has no place for an offset, so the zone UTC is how to say which of two is meant."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first < second:
        choice = f"{first:%Y-%m-%d %H:%M} or {second:%Y-%m-%d %H:%M}"
        raise ValueError(f"clocks in {zone.key} show that twice. Set the time zone to UTC, and give {choice}")
    return on_the_clock(wall, zone)


def _tags(text: str) -> dict[str, str]:
    """A value runs up to the next name, so it may have spaces."""
    pairs = [each.partition("=") for each in re.split(r"[\s,;](?=[\w-]+=)", text) if each]
    pairs = [(name, sign, value.strip(" ,;").strip('"')) for name, sign, value in pairs]
    if len(tags := {name: value for name, _, value in pairs if value}) < len(pairs):
        raise ValueError("write each as name=value, and give each name once")
    return tags


def _interval_ms(text: str) -> int:
    if not (interval_ms := _duration_ms(text)):
        raise ValueError("it must be longer than nothing")
    return interval_ms


def _count(text: str) -> int:
    if (count := _whole(text)) < 1:
        raise ValueError("give 1 or more")
    return count


def _duration_ms(text: str) -> int:
    return milliseconds(parse_duration(text))


def _filled(text: str) -> str:
    if not text:
        raise ValueError
    return text


def _whole(text: str) -> int:
    if not text.removeprefix("-").isdecimal() or len(text) > 18:
        raise ValueError("give a whole number")
    return int(text)


def _encoded(fields: dict[str, Any]) -> Fields:
    return {name: Raw(json.encode(value)) for name, value in fields.items() if value is not None}
