"""What the subjects `trainer`, `accelerate` and `lightning` share. A trainer runs an engine in a loop of its own."""
