"""Frozen results, their display, their plots and the report."""
