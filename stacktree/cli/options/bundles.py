"""Hands a set of options to a command as one object."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

import click

Callback = Callable[..., Any]
Decorator = Callable[[Callback], Callback]


def bundle(name: str, *options: Decorator) -> Callable[[Callback], Decorator]:
    """Turn a function of these options into a decorator. The command gets the function's result as `name`."""

    def from_builder(build: Callback) -> Decorator:
        def decorate(command: Callback) -> Callback:
            @wraps(command)
            def with_bundle(**values: Any) -> Any:
                bundled = {key: values.pop(key) for key in signature(build).parameters}
                values[name] = build(**bundled)
                return command(**values)

            decorated: Callback = with_bundle
            for option in reversed(options):
                decorated = option(decorated)
            return decorated

        return decorate

    return from_builder


def option_of(command: click.Command, name: str) -> click.Option:
    """Return this command's own copy of a bundled option, so that its help can be changed."""
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}
    return options[name]
