"""Collect, save, look deeper, analyse, write."""
