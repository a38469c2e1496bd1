"""Schedules: what they say, when they are due, and how they stand. `daemon` keeps their time."""
