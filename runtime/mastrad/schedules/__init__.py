"""Schedules: their definitions and checks, and the scheduler that fires them."""
