"""Ray's titles: `ray::Policy` is an actor or a task, and `ray::Policy.update` an actor inside a task."""

_PREFIX = "ray::"


def is_title(label: str) -> bool:
    return label.startswith(_PREFIX)


def names_a_task(label: str) -> bool:
    return is_title(label) and "." in label


def program_of(label: str) -> str:
    """Return the label without the task, which changes all the time."""
    return label.partition(".")[0] if is_title(label) else label
