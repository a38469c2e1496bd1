"""A project: its settings, its folders and its stored agents, checked and linked."""
