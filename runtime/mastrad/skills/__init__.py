"""Skills: procedures that the model loads when it needs them."""
