"""The life of a run: starting, watching, resuming and stopping it."""
