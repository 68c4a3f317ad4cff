"""Staying with a job until it hangs: `run`, `watch`, the pytest plugin and the start-up hook."""


def enable() -> None:
    """Let a later `stacktree attach` by the same user read this process and its forks, where ptrace is restricted."""
    from stacktree.watch.hook.sitecustomize import ANYONE, install

    install(ANYONE)
