"""What agents and workflows have in common: a run, its jobs, and how one job delegates to another."""
