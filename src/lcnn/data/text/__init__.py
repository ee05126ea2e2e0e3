"""Text cells: their words, their tokens, and the detection of columns that hold text."""
