"""What workers have declared: each version of an app, whether it is live, and which one's word counts."""

import sys
from collections import defaultdict
from collections.abc import KeysView
from dataclasses import dataclass
from typing import Final, TypeVar

from msgspec import Raw, json
from msgspec.structs import replace

from dueline.core.policy import Policy
from dueline.core.state import APPS, LeasedTask, Row, ScheduleRow, StoredApp, WorkSpec, decode, encode, end_of
from dueline.core.tasks import TaskStore
from dueline_topics import Code, Limit, Refusal
from dueline_topics.limits import MIB, QUEUES_MAX
from dueline_topics.messages import AppVersion, Declare, HandlerSettings, Parameter
from dueline_topics.names import DEFAULT_QUEUE, family_of

R = TypeVar("R", bound=LeasedTask | ScheduleRow)

_VERSIONS_MAX: Final = 200
_BYTES_MAX: Final = 4 * MIB
_MISSED_MS: Final = 86_400_000
_TOO_MANY: Final = Refusal(
    Code.TOO_LARGE,
    f"live workers already declare {_VERSIONS_MAX} different apps, or {_BYTES_MAX // MIB} MiB in all",
)


@dataclass(slots=True)
class _Known:
    """A version as it is stored, and what is kept of it only in memory."""

    app: AppVersion
    size_bytes: int
    heard_at_ms: int | None = None
    """None until this owner of the partition has heard of it, or has begun to wait."""
    has_workers: bool = True
    """False once its last one has left, although it stays live for a while."""

    @property
    def is_live(self) -> bool:
        return self.app.last_live_ms is None

    def rank(self) -> tuple[bool, int, str]:
        """Of live versions the one that was first seen latest wins, and of the others the one that lived last."""
        return self.is_live, self.app.last_live_ms or self.app.first_seen_ms, self.app.version


class Apps:
    """The versions that this partition knows. They outlive their workers, until newer ones need their room.

    Its times are append times, also under the manual clock, since workers live and die in real time.
    """

    def __init__(self, store: TaskStore, policy: Policy) -> None:
        self.changes = 0
        """It rises whenever the schedules may have to follow a change."""
        self._store = store
        self._silence_ms = policy.app_silence_ms
        self._known: dict[str, _Known] = {}
        for key in store.table.scan(APPS, end_of(APPS), _VERSIONS_MAX):
            text = decode(StoredApp, store.table.get(key) or b"").version_json
            app = json.decode(text, type=AppVersion)
            self._known[app.version] = _Known(app, len(text))
        self._rank()

    def declare(self, message: Declare, now_ms: int) -> Refusal | None:
        return self.learn(AppVersion(message.version, message.manifest, message.queues, now_ms), now_ms)

    def learn(self, app: AppVersion, now_ms: int) -> Refusal | None:
        """Takes in a version, or merges it with what is known of it."""
        if (known := self._known.get(app.version)) is None:
            known = _Known(app, len(json.encode(app)))
            if not self._make_room(known.size_bytes):
                return _TOO_MANY
            self._known[app.version] = known
        if app.last_live_ms is None:
            known.heard_at_ms = now_ms
        merged = replace(
            known.app,
            queues=list(dict.fromkeys(known.app.queues + app.queues))[-QUEUES_MAX:],
            first_seen_ms=min(app.first_seen_ms, known.app.first_seen_ms),
            last_live_ms=app.last_live_ms and known.app.last_live_ms,
        )
        self._save(known, merged)
        return None

    def hear(self, version: str, now_ms: int) -> KeysView[str] | None:
        """A worker of that version is alive. Returns its handlers' names, or None if it must declare them."""
        if (known := self._known.get(version)) is None:
            return None
        known.heard_at_ms, known.has_workers = now_ms, True
        if not known.is_live:
            self._save(known, replace(known.app, last_live_ms=None))
        return known.app.manifest.handlers.keys()

    def on_last_worker_gone(self, version: str) -> None:
        if known := self._known.get(version):
            known.has_workers = False

    def end_silent(self, now_ms: int) -> None:
        """Call it only once the log has been read to the present."""
        for known in self._live:
            if known.heard_at_ms is None:
                known.heard_at_ms = now_ms
            elif now_ms >= known.heard_at_ms + self._silence_ms:
                self._save(known, replace(known.app, last_live_ms=known.heard_at_ms))

    def wake_ms(self) -> int:
        """No version falls silent before this time."""
        return min(
            (each.heard_at_ms + self._silence_ms for each in self._live if each.heard_at_ms), default=sys.maxsize
        )

    def versions(self) -> list[AppVersion]:
        """What a new partition must `learn`."""
        return [each.app for each in self._known.values()]

    def schedules(self) -> dict[str, Raw | None]:
        """By id, the command that each declared schedule must follow, or None if no live worker declares it."""
        commands: dict[str, Raw | None] = {}
        for known in sorted(self._known.values(), key=_Known.rank):
            schedules = known.app.manifest.schedules
            commands |= schedules if known.is_live else dict.fromkeys(schedules)
        return commands

    def queues_in_use(self, now_ms: int) -> set[str]:
        """Those that an app in use has handlers on, and that its workers have served."""
        return {
            settings.queue
            for known in self._in_use(now_ms)
            for settings in known.app.manifest.handlers.values()
            if settings.queue in known.app.queues
        }

    def handlers_in_use(self, now_ms: int) -> list[tuple[str, HandlerSettings, list[Parameter]]]:
        """Each as its winning version declares it."""
        winners = {name: known.app.manifest for known in self._in_use(now_ms) for name in known.app.manifest.handlers}
        return [(name, each.handlers[name], each.parameters.get(name, [])) for name, each in sorted(winners.items())]

    def queue_of(self, handler: str) -> str:
        """For a task that gives none. The workers that are there decide, and with none, the winning version."""
        declared = self._declarations_of(handler)
        present = [each for each in declared if each[0].is_live and each[0].has_workers]
        queues = {settings.queue for _, settings in present or declared[:1]}
        return queues.pop() if len(queues) == 1 else DEFAULT_QUEUE

    def settings_of(self, handler: str, queue: str) -> HandlerSettings | None:
        """A declaration holds for its own queue, and for any other that its workers have served."""
        for known, settings in self._declarations_of(handler):
            if settings.queue == queue or queue in known.app.queues:
                return settings
        return None

    def settled_work(self, work: WorkSpec, queue: str) -> WorkSpec:
        """With whatever it has left to its handler as that is declared now."""
        settings = work.inherits and self.settings_of(work.handler() or "", queue)
        return work.under(settings) if settings else work

    def settled(self, row: R) -> R:
        work = row.work and self.settled_work(row.work, row.queue)
        return row if work == row.work else replace(row, work=work)

    def limits_of(self, row: Row) -> tuple[Limit, ...]:
        if row.ties is not None and row.ties.limits is not None:
            return row.ties.limits
        if (declared := self._declared(row)) is None or not declared[1].limits:
            return ()
        work, settings = declared
        return settings.limits_for(self._store.payload(row), work.has_args)

    def on_failure_of(self, row: Row) -> str | None:
        if row.ties is not None and row.ties.on_failure is not None:
            return row.ties.on_failure
        return declared[1].on_failure if (declared := self._declared(row)) else None

    def _in_use(self, now_ms: int) -> list[_Known]:
        """The versions that have workers or are missed, the winning one last.

        One is not missed after a day, nor once a version that shares a handler with it has taken its place.
        """
        in_use, taken = list[_Known](), set[str]()
        for known in sorted(self._known.values(), key=lambda each: (each.has_workers and each.is_live, each.rank()))[
            ::-1
        ]:
            names, is_recent = known.app.manifest.handlers, now_ms - (known.app.last_live_ms or now_ms) < _MISSED_MS
            if (known.is_live and known.has_workers) or (is_recent and taken.isdisjoint(names)):
                in_use.append(known)
            taken.update(names)
        return in_use[::-1]

    def _declared(self, row: Row) -> tuple[WorkSpec, HandlerSettings] | None:
        work = row.work if isinstance(row, LeasedTask | ScheduleRow) else None
        if work and (handler := work.handler()) and (settings := self.settings_of(handler, row.queue)):
            return work, settings
        return None

    def _declarations_of(self, handler: str) -> list[tuple[_Known, HandlerSettings]]:
        """The winning one comes first."""
        return self._by_handler.get(handler) or self._by_handler.get(family_of(handler), [])

    def _make_room(self, size_bytes: int) -> bool:
        for known in sorted(self._known.values(), key=_Known.rank):
            used_bytes = sum(each.size_bytes for each in self._known.values())
            if len(self._known) < _VERSIONS_MAX and used_bytes + size_bytes <= _BYTES_MAX:
                break
            if known.is_live:
                return False
            del self._known[known.app.version]
            self._store.write(APPS + known.app.version.encode(), None)
        return True

    def _save(self, known: _Known, app: AppVersion) -> None:
        known.app, key = app, APPS + app.version.encode()
        if (value := encode(StoredApp(json.encode(app)))) != self._store.read(key):
            self._store.write(key, value)
            self._rank()

    def _rank(self) -> None:
        self.changes += 1
        self._live = [each for each in self._known.values() if each.is_live]
        self._by_handler = defaultdict[str, list[tuple[_Known, HandlerSettings]]](list)
        for known in sorted(self._known.values(), key=_Known.rank, reverse=True):
            for name, settings in known.app.manifest.handlers.items():
                self._by_handler[name].append((known, settings))
        self.declare_limits = any(settings.limits for each in self._by_handler.values() for _, settings in each)
