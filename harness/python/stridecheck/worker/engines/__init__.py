"""The built-in subjects. Each is an adapter like a user's own; see docs/python.md."""
