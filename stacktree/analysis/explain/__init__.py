"""Putting the result into words, classes and a tree."""
