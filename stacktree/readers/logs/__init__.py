"""Text of any size, from bytes to dumps: text, walk, paragraphs, lines, stream and assembler, in that order."""
