"""The `stacktree` command: a module per subcommand, and one handler for errors."""

from __future__ import annotations

import io
import os
import signal
import sys

import click

from stacktree.cli import stderr
from stacktree.cli.lazy_group import LazyGroup
from stacktree.model.errors import StacktreeError, UsageError

COMMANDS = {
    "attach": "Sample a running job and name the rank that holds it up.",
    "report": "Explain a hang from snapshots, dumps and logs, or from a Slurm job that has ended.",
    "compare": "Compare hangs, and tell whether the code or a host is at fault.",
    "run": "Run a command, and if it hangs, report why before ending it.",
    "watch": "Watch a running job, and save a report each time it stalls.",
    "launcher": "Print a script or a CI file that runs a job under stacktree.",
    "why-slow": "Name the rank that the others wait for in a running job.",
    "check": "Check access to a job, or the health of its machines.",
    "demo": "Start a small job that hangs, and attach to it.",
}


@click.group(cls=LazyGroup, prefix="stacktree.cli.commands.", summaries=COMMANDS)
@click.version_option(package_name="stacktree", message="stacktree %(version)s")
def stacktree() -> None:
    """Find the rank that holds up a hung distributed Python job.

    \b
      stacktree attach --job 4242
    """


def main() -> None:
    # Python sets a stream to None when the shell has closed it.
    sys.stdout = sys.stdout or io.TextIOWrapper(io.BytesIO())
    sys.stderr = sys.stderr or io.TextIOWrapper(io.BytesIO())
    stderr.protect()
    try:
        code = stacktree.main(prog_name="stacktree", standalone_mode=False)
        sys.stdout.flush()
    except UsageError as error:
        code = _fail(str(error), 2)
    except StacktreeError as error:
        code = _fail(str(error), 1)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = 2
    except click.ClickException as error:
        code = _fail(_one_line(error), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        code = 128 + signal.SIGINT
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python flushes it again on the way out
        code = 1 if isinstance(error, BrokenPipeError) else _fail(f"{error}.", 1)
    sys.exit(code)


def _one_line(error: click.ClickException) -> str:
    """Return click's message as a sentence, with a pointer to the help in place of click's usage lines."""
    message = error.format_message().replace("\n\t", " ")  # click lists choices on lines of their own
    if not message.endswith((".", "?", "?)")):
        message += "."
    if context := getattr(error, "ctx", None):
        message += f" See `{context.command_path} --help`."
    return message


def _fail(message: str, code: int) -> int:
    from stacktree.cli.console import warn

    warn(message)
    return code
