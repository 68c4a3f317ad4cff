"""Text of any size, from bytes to dumps: text.py, walk.py, lines.py, stream.py and assembler.py, in that order."""
