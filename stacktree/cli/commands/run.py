"""`stacktree run`"""

from __future__ import annotations

import errno
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from stacktree.cli import console, stderr
from stacktree.cli.options.values import Duration
from stacktree.model.errors import StacktreeError
from stacktree.watch import environment
from stacktree.watch.child import ChildProcess, exit_code
from stacktree.watch.run import Limits, Supervisor

if TYPE_CHECKING:
    from stacktree.analysis import Rules
    from stacktree.watch.post_mortem import PostMortem

_STDERR_SECONDS = 5.0  # how long a blocked stderr may hold us up
_REMEDIES = {
    errno.ENOENT: "Check its name and PATH.",
    errno.EACCES: "Check that it is a file that you may execute.",
    errno.EAGAIN: "Raise `ulimit -u`.",
    errno.EMFILE: "Raise `ulimit -n`.",
}


# The shared option bundles are not used here: they import the analysis, which a run that ends well never needs.
@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--timeout", type=Duration(), help="End the command after this long.")
@click.option("--stall", type=Duration(), help="End the command when it has made no progress for this long.")
@click.option(
    "-o", "--output", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Save the files here."
)
@click.option(
    "--rules",
    type=click.Path(path_type=Path),
    multiple=True,
    metavar="FILE",
    help="Add a file of rules that say what frames mean.",
)
@click.option("--no-source", is_flag=True, help="Keep the job's source lines out of the report.")
@click.option("--no-memory", is_flag=True, help="Do not read counters and collectives from the ranks' memory.")
@click.option(
    "--allow-attach", is_flag=True, help="Let your other processes read the ranks where ptrace is restricted."
)
@click.option("--trace", is_flag=True, help="Set the usual debugging variables of NCCL and torch. It slows the job.")
@click.option("--detect-anomaly", is_flag=True, help="Turn on autograd's anomaly detection in every rank.")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
def command(
    words: tuple[str, ...],
    timeout: float | None,
    stall: float | None,
    output: Path | None,
    rules: tuple[Path, ...],
    no_source: bool,
    no_memory: bool,
    allow_attach: bool,
    trace: bool,
    detect_anomaly: bool,
) -> int:
    """Run a command, and if it hangs, report why before ending it.

    Input, output, signals and the exit code pass through. At --timeout or --stall, every process of the command is
    ended. The report then goes to stderr and to a new folder, and the exit code is 124.
    """
    if not sys.platform.startswith("linux"):
        raise StacktreeError("`stacktree run` needs Linux.", "Run the command without it here.")
    stderr.protect(_STDERR_SECONDS)
    loaded_rules = _load_rules(rules) if rules else None  # now: by the time of the hang, their file may be gone
    env = environment.inherited()
    env |= environment.for_hook(env, allow_attach, detect_anomaly)
    if trace:
        env |= _trace_variables(env)
    env |= environment.for_recorder(env)
    with environment.hook_folder() as folder:
        try:
            child = ChildProcess(words, env | folder)
        except (OSError, ValueError) as error:
            console.warn(f"Cannot run {words[0]!r}: {_explain(error)}")
            return 127 if isinstance(error, FileNotFoundError) else 126
        post_mortem = partial(
            _post_mortem, child, _display_name(words), output, loaded_rules, source=not no_source, memory=not no_memory
        )
        status = Supervisor(child, Limits(timeout, stall), post_mortem).run()
    return exit_code(status)


def _explain(error: OSError | ValueError) -> str:
    """Return why the command did not start, and the remedy if we know one."""
    if isinstance(error, OSError):
        return f"{error.strerror}. {_REMEDIES.get(error.errno or 0, '')}".strip()
    return f"{error}. {_REMEDIES[errno.ENOENT]}"  # its name is empty


def _load_rules(rules: tuple[Path, ...] = ()) -> Rules:
    from stacktree.analysis import load_rules

    return load_rules(rules)


def _trace_variables(env: dict[str, str]) -> dict[str, str]:
    """Return the variables that --trace adds, and tell the user about them."""
    added, kept = environment.for_trace(env)
    for verb, settings in (("sets", added), ("keeps your", kept)):
        if settings:
            console.warn(f"--trace {verb} " + " ".join(f"{name}={value}" for name, value in settings.items()))
    return added


def _display_name(words: tuple[str, ...]) -> str:
    """Return the program and its script, such as `torchrun train.py`. Other arguments can hold secrets."""
    program, *arguments = words
    scripts = list(filter(_is_script, arguments))
    return " ".join(map(os.path.basename, [program, *scripts[:1]]))


def _is_script(argument: str) -> bool:
    is_code_or_setting = " " in argument or "=" in argument
    return argument.endswith((".py", ".sh")) and not is_code_or_setting


def _post_mortem(
    child: ChildProcess, name: str, output: Path | None, rules: Rules | None, source: bool, memory: bool
) -> PostMortem:
    from dataclasses import replace

    from stacktree.flow.investigate import Investigation
    from stacktree.flow.last_look import PATIENT
    from stacktree.watch.post_mortem import PostMortem

    investigation = Investigation(console.warn, output, rules or _load_rules())
    request = replace(PATIENT, source=source, memory=memory, counters=investigation.rules.counter_rules)
    return PostMortem(child, name, investigation, request)
