"""A function that workers run, and how tasks are made for it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

from msgspec import EncodeError, json
from msgspec.structs import replace

from dueline.app.signature import Misfit, Signature
from dueline.client import (
    SendOptions,
    Steps,
    TaskOptions,
    await_steps,
    block_on,
    checked,
    exact_json,
    given,
    operations,
    schedule_fields,
    storable,
)
from dueline.errors import ConfigError, InvalidCommand
from dueline_topics import Limit, Reply, Schedule, Task
from dueline_topics.messages import NO_PAYLOAD, HandlerSettings
from dueline_topics.validation import new_task_id

if TYPE_CHECKING:
    from dueline.app.application import App

P = ParamSpec("P")
T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)


class HandlerCall:
    """A handler with its arguments, from which any number of tasks can be made.

    Without a `task_id`, each gets one that is made from its idempotency key, or else a random one. Its reply has it.
    """

    def __init__(self, handler: "Handler[...]", input_fields: Mapping[str, Any]) -> None:
        self._handler = handler
        self._input_fields = input_fields

    def schedule(self, **options: Unpack[SendOptions]) -> Reply:
        return block_on(self._steps(**options))

    async def schedule_async(self, **options: Unpack[SendOptions]) -> Reply:
        return await await_steps(self._steps(**options))

    def command(self, **options: Unpack[TaskOptions]) -> dict[str, Any]:
        """The `schedule` command as values that `json.dumps` can store, to be given to `Client.submit` later."""
        return storable(self.checked(options, manual_clock=self._handler.app.settings.manual_clock))

    def checked(self, options: Mapping[str, Any], *, manual_clock: bool = False) -> Schedule:
        return cast(Schedule, checked(self._fields(options), manual_clock=manual_clock))

    def _steps(
        self, *, wait: bool = True, transaction: object = None, traceparent: str | None = None, **options: Any
    ) -> Steps[Reply]:
        return operations.ask(self._handler.app.linked(), self._fields(options), wait, transaction, traceparent)

    def _fields(self, options: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := options.keys() - TaskOptions.__optional_keys__:
            raise InvalidCommand(f"{unknown.pop()} is no option of a task; give a handler's arguments to with_args")
        fields: dict[str, Any] = {**self._handler.defaults, **given(**options)}
        if "task_id" not in fields:
            fields["task_id"] = self._new_id(fields)
        if isinstance(limits := fields.get("limits"), Sequence) and all(type(each) is Limit for each in limits):
            fields["limits"] = self._filled(limits)
        return schedule_fields(handler=self._handler.name, **self._input_fields, **fields)

    def _new_id(self, fields: Mapping[str, Any]) -> str:
        """A key that is no plain `str`, such as an enum's member, counts as the text that is sent for it."""
        if (key := fields.get("idempotency_key")) is not None:
            try:
                key = json.decode(exact_json(key))
            except (TypeError, ValueError, EncodeError) as error:
                raise InvalidCommand(f"idempotency_key must be text: {error}") from None
        try:
            return new_task_id(self._handler.name, key, fields.get("on_conflict"))
        except ValueError as error:
            raise InvalidCommand(str(error)) from None

    def _filled(self, limits: Sequence[Limit]) -> tuple[Limit, ...]:
        args = self._input_fields.get("args")
        payload = bytes(self._input_fields.get("payload", NO_PAYLOAD)) if args is None else json.encode(args)
        return self._handler.settings_with(limits).limits_for(payload, has_args=args is not None)


class _TakesNothing(Protocol):
    """A handler that needs no argument."""

    def with_args(self) -> HandlerCall: ...


class _TakesOne(Protocol[T_contra]):
    """A handler that can do with one argument."""

    def with_args(self, payload: T_contra, /) -> HandlerCall: ...


class Handler(Generic[P]):
    """A function that workers run. Calling it calls the function, here and now.

    `schedule`, `schedule_async` and `command` are short for those of `with_args(payload)`.
    """

    def __init__(
        self,
        app: "App",
        function: Callable[..., Any],
        name: str,
        defaults: TaskOptions,
        retry_on: tuple[type[BaseException], ...] | None,
    ) -> None:
        update_wrapper(self, function)
        self.app = app
        self.name = name
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.may_await = inspect.iscoroutinefunction(inspect.unwrap(function)) or self.is_async
        """Also true under a plain decorator."""
        self.defaults = defaults
        self.retry_on = retry_on
        self._defaults_checked = cast(
            Schedule, checked(schedule_fields(task_id="-", handler=name, **defaults), manual_clock=False)
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def with_args(self, /, *args: P.args, **kwargs: P.kwargs) -> HandlerCall:
        """Raises `InvalidCommand`, with the parameter's name, if they do not fit."""
        return self._call("args", lambda: self.signature.encode(args, kwargs))

    @overload
    def schedule(self: _TakesNothing, **options: Unpack[SendOptions]) -> Reply: ...
    @overload
    def schedule(self: _TakesOne[T], payload: T, **options: Unpack[SendOptions]) -> Reply: ...
    def schedule(self: Any, payload: Any = None, **options: Unpack[SendOptions]) -> Reply:
        return _with_payload(self, payload, options).schedule(**options)

    @overload
    async def schedule_async(self: _TakesNothing, **options: Unpack[SendOptions]) -> Reply: ...
    @overload
    async def schedule_async(self: _TakesOne[T], payload: T, **options: Unpack[SendOptions]) -> Reply: ...
    async def schedule_async(self: Any, payload: Any = None, **options: Unpack[SendOptions]) -> Reply:
        return await _with_payload(self, payload, options).schedule_async(**options)

    @overload
    def command(self: _TakesNothing, **options: Unpack[TaskOptions]) -> dict[str, Any]: ...
    @overload
    def command(self: _TakesOne[T], payload: T, **options: Unpack[TaskOptions]) -> dict[str, Any]: ...
    def command(self: Any, payload: Any = None, **options: Unpack[TaskOptions]) -> dict[str, Any]:
        return _with_payload(self, payload, options).command(**options)

    def result_of(self, task: Task) -> Any:
        """The task's result, converted to the function's return annotation. Raises as `task.result` does."""
        return None if task.result is None else self.signature.decode_result(task.result_json)

    @cached_property
    def signature(self) -> Signature:
        """Read late, so that annotations can name what is defined further down."""
        try:
            return Signature(self.function)
        except (NameError, TypeError) as error:
            raise ConfigError(f"the handler {self.name} cannot be called with a task: {error}") from None

    @cached_property
    def settings(self) -> HandlerSettings:
        """What its workers declare."""
        return self.settings_with(self._defaults_checked.limits or ())

    def settings_with(self, limits: Sequence[Limit]) -> HandlerSettings:
        """Raises `ConfigError` if a key names an argument that the function lacks."""
        each = self._defaults_checked
        fields = (each.queue_or_default(), each.priority or 0, each.retry, each.timeout_ms, each.lease_ms)
        settings = HandlerSettings(*fields, each.on_failure, list(limits) or None)
        try:
            if not (names := [name for limit in limits for name in limit.placeholders()]):
                return settings
            first_parameter, defaults = self.signature.for_keys(names)
        except ValueError as error:
            raise ConfigError(f"a limit's key does not fit the handler {self.name}: {error}") from None
        return replace(settings, first_parameter=first_parameter, defaults=defaults or None)

    def _call(self, field: str, encode: Callable[[], object]) -> HandlerCall:
        try:
            return HandlerCall(self, {field: encode()})
        except Misfit as error:
            raise InvalidCommand(f"the arguments do not fit the handler {self.name}: {error}") from None


def _with_payload(handler: Handler[...], payload: Any, options: Mapping[str, Any]) -> HandlerCall:
    """It travels as `payload`, so that it goes to the first parameter whatever that is called by then."""
    if not options.keys() <= SendOptions.__optional_keys__:
        # It will refuse the option, which is likely to be the argument that is missing.
        return HandlerCall(handler, {})
    return handler._call("payload", lambda: handler.signature.encode_payload(payload))
