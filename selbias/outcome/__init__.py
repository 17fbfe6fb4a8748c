"""Outcome models: what a variable is expected to be, given what was known before selection."""
