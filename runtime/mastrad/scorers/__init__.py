"""Scores that an agent's answers are given, after the fact."""
