"""Text from a job must stay text: it may not move a cursor, reorder a line or break an encoder."""


def plain(text: str) -> str:
    """Return one line, in which whatever does not print is spelled out as Python would: `\\x1b`, `\\u202e`, `\\n`."""
    if text.isprintable():
        return text
    return "".join(map(_printable, text))


def _printable(char: str) -> str:
    if char.isprintable():
        return char
    return " " if char == "\t" else char.encode("unicode_escape").decode()


def cells(text: str) -> int:
    """Return its width in a terminal, where some characters take two cells and some none."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def clip(text: str, width: int) -> str:
    """Return the `plain` text, in at most `width` characters."""
    text = plain(text[: width + 1])
    return text if len(text) <= width else text[: max(width - 3, 0)] + "..."
