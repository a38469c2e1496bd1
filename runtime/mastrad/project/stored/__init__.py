"""Agents as data: saved through the editor, and served beside those that the project defines."""
