"""Writes a checked project to a folder that runs on another machine."""
