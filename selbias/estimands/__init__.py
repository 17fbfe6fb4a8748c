"""Estimands: functions from a `Population` and its variables to `Draws`."""
