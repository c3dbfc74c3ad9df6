"""The object that an application declares its handlers and schedules on."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Concatenate, Protocol, TypeVar, Unpack, overload

from msgspec import Raw, json

from dueline.app.handler import Handler, HandlerCall, P
from dueline.app.lifespan import Lifespan
from dueline.client import AsyncClient, Client, CronOptions, HandlerOptions, Link, check_keywords, given
from dueline.errors import ConfigError, InvalidCommand
from dueline.run import Run
from dueline.settings import Settings, load_settings
from dueline_topics import Command
from dueline_topics.durations import Duration
from dueline_topics.limits import MANIFEST_BYTES_MAX
from dueline_topics.messages import Manifest
from dueline_topics.names import DEFAULT_QUEUE, family_of

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
M = TypeVar("M", bound=Callable[[Run], Iterator[Any] | AbstractContextManager[Any]])
Middleware = Callable[[Run], AbstractContextManager[Any]]
RetryOn = type[BaseException] | tuple[type[BaseException], ...]


class _Declare(Protocol):
    """The decorator that `App.handler` returns. It gives the handler its function's parameters, but for the `Run`."""

    @overload
    def __call__(self, function: Callable[Concatenate[Run, P], Any], /) -> Handler[P]: ...
    @overload
    def __call__(self, function: Callable[[A, Run], Any], /) -> Handler[[A]]: ...
    @overload
    def __call__(self, function: Callable[[A, B, Run], Any], /) -> Handler[[A, B]]: ...
    @overload
    def __call__(self, function: Callable[[A, B, C, Run], Any], /) -> Handler[[A, B, C]]: ...
    @overload
    def __call__(self, function: Callable[[A, B, C, D, Run], Any], /) -> Handler[[A, B, C, D]]: ...
    @overload
    def __call__(self, function: Callable[P, Any], /) -> Handler[P]: ...


class App:
    """A set of handlers, and the settings with which they are scheduled and run."""

    def __init__(
        self,
        brokers: str | None = None,
        namespace: str | None = None,
        *,
        config: str | Path | None = None,
        kafka: Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
        lifespan: Lifespan | None = None,
    ) -> None:
        """What is not given comes from `DUELINE_*` variables, then from `dueline.toml`, on first use.

        `timeout` bounds each call of its clients. `lifespan` runs once in each process that runs handlers.
        """
        self.handlers: dict[str, Handler[...]] = {}
        self.schedules: dict[str, Command] = {}
        """By handler, the commands that `cron` made."""
        self.lifespan = lifespan
        self.middlewares: tuple[Middleware, ...] = ()
        self.link: Link | None = None
        """Where its commands go. A worker and a harness each set their own."""
        self._arguments: dict[str, Any] = {
            "brokers": brokers,
            "namespace": namespace,
            "config": config,
            "kafka": kafka,
            "timeout": timeout,
        }

    @property
    def settings(self) -> Settings:
        return self.linked().settings

    @property
    def client(self) -> Client:
        return Client.on(self.linked())

    @property
    def async_client(self) -> AsyncClient:
        return AsyncClient.on(self.linked())

    def handler(
        self,
        name: str | None = None,
        *,
        priority: int | None = None,
        retry_on: RetryOn | None = None,
        **options: Unpack[HandlerOptions],
    ) -> _Declare:
        """Declares a `def` or `async def`. Stored tasks find it by name, which is the function's unless one is given.

        With `retry_on`, any other exception fails the task for good.
        """
        check_keywords("App.handler", options, HandlerOptions.__optional_keys__)
        if callable(name):
            raise ConfigError("write @app.handler() with its parentheses")
        # The queue is always given, or another app's handler of the same name could draw the task to its own.
        defaults: Any = {"queue": DEFAULT_QUEUE} | given(priority=priority, **options)
        retried = None if retry_on is None else _exception_classes(retry_on)

        def declare(function: Callable[..., Any], /) -> Handler[Any]:
            if isinstance(function, Handler):
                raise ConfigError(f"{function.name} is a handler already; give it one decorator of the app")
            if not (handler_name := name or getattr(function, "__name__", None)):
                raise ConfigError(f"a {type(function).__name__} has no name of its own; declare it with name=")
            handler: Handler[Any] = Handler(self, function, handler_name, defaults, retried)
            if self.handlers.setdefault(handler.name, handler) is not handler:
                raise ConfigError(f"two handlers are named {handler.name}; give one another name")
            return handler

        return declare

    def cron(
        self,
        expression: str | None = None,
        *,
        name: str | None = None,
        priority: int | None = None,
        retry_on: RetryOn | None = None,
        **options: Unpack[CronOptions],
    ) -> _Declare:
        """Declares a handler, and a schedule for it whose task id is the handler's name. Give an expression or `every`.

        The schedule runs while some live worker has it.
        """
        check_keywords("App.cron", options, CronOptions.__optional_keys__)
        if callable(expression) or (expression is None) == (options.get("every") is None):
            raise ConfigError('give @app.cron an expression, such as @app.cron("0 3 * * *"), or else every=')
        timing: Any = given(**options)
        defaults = {each: timing.pop(each) for each in HandlerOptions.__optional_keys__ & timing.keys()}
        declare_handler = self.handler(name, priority=priority, retry_on=retry_on, **defaults)

        def declare(function: Callable[..., Any], /) -> Handler[Any]:
            handler: Handler[Any] = declare_handler(function)
            schedule = timing | {"task_id": handler.name, "cron": expression}
            try:
                self.schedules[handler.name] = HandlerCall(handler, {}).checked(schedule)
            except InvalidCommand as error:
                raise InvalidCommand(f"the schedule of {handler.name}: {error}", error.code) from None
            return handler

        return declare

    def middleware(self, function: M) -> M:
        """Declares a function of the `Run` that yields once, or returns a context manager. It is around each attempt.

        It runs in the attempt's own thread or asyncio task. The first that is declared is the outermost.
        """
        inner = inspect.unwrap(function)
        if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
            raise ConfigError("a middleware is a plain `def` that yields once; it is around `async` handlers too")
        around: Any = function
        self.middlewares += (contextlib.contextmanager(around) if inspect.isgeneratorfunction(function) else around,)
        return function

    def handler_for(self, name: str) -> Handler[...] | None:
        return self.handlers.get(name) or self.handlers.get(family_of(name))

    def queues(self) -> list[str]:
        """Its handlers' own, and the default one, where a task waits that came before its handler was declared."""
        return sorted({DEFAULT_QUEUE, *(each.settings.queue for each in self.handlers.values())})

    def manifest(self) -> Manifest:
        """What its workers declare to the scheduler."""
        return Manifest(
            {name: handler.settings for name, handler in self.handlers.items()},
            {name: Raw(json.encode(command)) for name, command in self.schedules.items()},
            {name: handler.signature.parameters() for name, handler in self.handlers.items()},
        )

    def check(self) -> None:
        """Raises `ConfigError` if some handler could not be called with a task, or the app could not be declared."""
        for handler in self.handlers.values():
            if (required := handler.signature.required) and handler.name in self.schedules:
                raise ConfigError(f"the handler {handler.name} needs `{required[0]}`, and @app.cron gives no arguments")
        if (size := len(json.encode(self.manifest()))) > MANIFEST_BYTES_MAX:
            cause = f"its handlers' descriptions take {size:,} bytes, and the limit is {MANIFEST_BYTES_MAX:,}"
            raise ConfigError(f"the app is too large to declare: {cause}; split it")

    def settings_with(self, **flags: Any) -> Settings:
        """A flag that is not None beats the app's own argument."""
        return load_settings(**self._arguments | given(**flags))

    def linked(self) -> Link:
        self.link = self.link or Link(self.settings_with())
        return self.link


def _exception_classes(retry_on: RetryOn) -> tuple[type[BaseException], ...]:
    classes = tuple(retry_on) if isinstance(retry_on, tuple | list) else (retry_on,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise ConfigError(f"retry_on must be an exception class or a tuple of them, and not {retry_on!r}")
    return classes
