"""A group that imports only the subcommand it runs, so that `--help` is instant."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import click


class LazyGroup(click.Group):
    """The subcommand `why-slow` is `command` in the module `<prefix>why_slow`."""

    def __init__(self, prefix: str, summaries: Mapping[str, str], **settings: Any) -> None:
        super().__init__(**settings)
        self.context_settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        self._prefix = prefix
        self._summaries = summaries

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._summaries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._summaries:
            return None
        command: click.Command = import_module(self._prefix + cmd_name.replace("-", "_")).command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))
