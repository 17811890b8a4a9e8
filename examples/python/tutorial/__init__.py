"""The files of docs/tutorial.md."""
