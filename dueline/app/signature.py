"""How arguments get into a task, and from the task to a function."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Final, Literal, Union, get_args, get_origin

from msgspec import EncodeError, Raw, ValidationError, json

from dueline.client import decoder_for, exact_json
from dueline.run import Run
from dueline_topics.messages import NO_PAYLOAD
from dueline_topics.messages import Parameter as DeclaredParameter

_decode_args: Final = json.Decoder(dict[str, Raw]).decode


class Misfit(ValueError):
    """Arguments do not fit a function. The message names the parameter."""


class Signature:
    """The parameters of a handler's function. A task gives all but those for the `Run`: by name, or the first alone."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises `TypeError`, or `NameError` for an annotation, if no task could be passed."""
        inner = inspect.unwrap(function)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError("it has a `yield`, so calling it would run nothing")
        self._function = function
        whole = inspect.signature(function, eval_str=True)
        named = [each for each in whole.parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        if whole.parameters and not named:
            raise TypeError(
                "it has only *args or **kwargs; name its parameters, or use functools.wraps in its decorator"
            )
        self._for_run = [each.name for each in named if _is_for_run(each)]
        self._parameters = {each.name: each for each in named if each.name not in self._for_run}
        self._others = next((each for each in whole.parameters.values() if each.kind is each.VAR_KEYWORD), None)
        self._positional = [each for each in named if each.kind is not each.KEYWORD_ONLY]
        self._as_called = whole.replace(parameters=[*self._parameters.values(), *filter(None, [self._others])])
        self._first = next(iter(self._parameters), None)
        self.required = [name for name, each in self._parameters.items() if each.default is each.empty]
        # One with a default may be of a type that no task could give, so its decoder is made when one does.
        self._decoder_of = cache(lambda name: decoder_for(_type_of(whole.parameters[name].annotation)))
        self._result_decoder = cache(lambda: decoder_for(_type_of(whole.return_annotation)))
        for name in {*self.required, self._first} - {None}:
            self._decoder_of(name)
        self._takes_only_payload = (
            [each.name for each in named] == self.required == [each.name for each in self._positional[:1]] != []
        )

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Raw]:
        """The arguments of a call by name, as a worker will be able to read them. Defaults are left out."""
        try:
            values = self._as_called.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise Misfit(f"{error}; its parameters are ({', '.join(self._parameters)})") from None
        if self._others is not None:
            values |= values.pop(self._others.name, {})
        encoded = {name: _encode(name, value) for name, value in values.items()}
        self._decode(encoded)
        return encoded

    def encode_payload(self, payload: Any) -> Raw:
        """As `encode`, for the first parameter alone."""
        encoded = _encode(self._first or "payload", payload)
        if self._first is None and encoded != NO_PAYLOAD:
            raise Misfit("it has no parameter for a payload")
        self._decode(self._by_name(encoded))
        return encoded

    def bind(self, payload: Raw, has_args: bool, run: Run) -> Callable[[], Any]:
        """The call to make."""
        if self._takes_only_payload and not has_args:
            return partial(self._function, self._decode_one(self.required[0], payload))
        values = self._decode(_decode_args(payload) if has_args else self._by_name(payload))
        values |= dict.fromkeys(self._for_run, run)
        # As many as can go by position, since a decorator's wrapper may have other names.
        count = max((place + 1 for place, each in enumerate(self._positional) if each.name in values), default=0)
        positional = [values.pop(each.name, each.default) for each in self._positional[:count]]
        return partial(self._function, *positional, **values)

    def for_keys(self, names: Sequence[str]) -> tuple[str | None, dict[str, Raw]]:
        """What it takes to put those arguments in a limit's key: the first parameter's name, and their defaults."""
        defaults = {}
        for name in names:
            if (parameter := self._parameters.get(name)) is None:
                raise Misfit(f"it has no parameter `{name}`; its parameters are ({', '.join(self._parameters)})")
            if parameter.default is not parameter.empty:
                defaults[name] = _encode(name, parameter.default)
        return self._first, defaults

    def parameters(self) -> list[DeclaredParameter]:
        return [
            DeclaredParameter(name, _shown(each.annotation), each.default is each.empty)
            for name, each in self._parameters.items()
        ]

    def decode_result(self, result: Raw) -> Any:
        return self._result_decoder()(result)

    def _by_name(self, payload: Raw) -> dict[str, Raw]:
        is_given = payload != NO_PAYLOAD or self._first in self.required
        return {self._first: payload} if self._first is not None and is_given else {}

    def _decode(self, encoded: Mapping[str, Raw]) -> dict[str, Any]:
        values = {name: self._decode_one(name, value) for name, value in encoded.items()}
        for name in self.required:
            if name not in values:
                raise Misfit(f"`{name}` is missing")
        return values

    def _decode_one(self, name: str, value: Raw) -> Any:
        if (parameter := self._parameters.get(name) or self._others) is None or name in self._for_run:
            raise Misfit(f"it has no parameter `{name[:100]}`; its parameters are ({', '.join(self._parameters)})")
        try:
            return self._decoder_of(parameter.name)(value)
        except (ValidationError, TypeError) as error:
            raise Misfit(f"`{name}`: {error}") from None


def _encode(name: str, value: Any) -> Raw:
    try:
        return Raw(exact_json(value))
    except (TypeError, ValueError, EncodeError, RecursionError) as error:
        raise Misfit(f"`{name}` cannot be written as JSON: {error}") from None


def _shown(annotation: Any) -> str:
    """It must be the same in every process, so it has no module's name, and nothing of an object's `repr`."""
    if annotation is Parameter.empty:
        return ""
    if get_origin(annotation) in (Annotated, None):
        plain = get_args(annotation)[0] if get_origin(annotation) else annotation
        return _shown(plain) if get_origin(plain) else getattr(plain, "__name__", "").replace("NoneType", "None")
    if get_origin(annotation) is Literal:
        return " | ".join(map(repr, get_args(annotation)))
    parts = [_shown(each) or "..." for each in get_args(annotation)]
    is_union = get_origin(annotation) in (Union, UnionType)
    return " | ".join(parts) if is_union else f"{_shown(get_origin(annotation))}[{', '.join(parts)}]"


def _type_of(annotation: Any) -> Any:
    return Any if annotation is Parameter.empty else annotation


def _is_for_run(parameter: Parameter) -> bool:
    is_bare_run = parameter.name == "run" and parameter.annotation is Parameter.empty
    return is_bare_run or parameter.annotation in (Run, Run | None)
