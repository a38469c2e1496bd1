"""The life of a run: a row that one worker claims, and signals to that worker."""
