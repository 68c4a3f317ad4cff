"""A module for each tool whose output is read."""
