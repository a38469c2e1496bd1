"""What agents and workflows have in common: a run, its jobs, and delegation between them."""
