"""Lets commands share options: a dataclass argument becomes one flag for each of its fields."""

import dataclasses
import functools
import inspect
from collections.abc import Callable


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    groups = {}
    flat = list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(kind := parameter.annotation) and isinstance(kind, type):
            groups[name] = kind
            flat += inspect.signature(kind).parameters.values()
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def wrapped(**values: object) -> None:
        built = {
            name: kind(**{field.name: values.pop(field.name) for field in dataclasses.fields(kind)})
            for name, kind in groups.items()
        }
        command(**values, **built)

    flat = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat]
    wrapped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return wrapped


def given(group: object) -> dict:
    """The options that the user set. The library's own defaults stand for the rest."""
    return {name: value for name, value in vars(group).items() if value is not None}
