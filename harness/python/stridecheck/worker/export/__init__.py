"""Writes standalone scripts. Only checks.py needs PyTorch, and it is read rather than imported."""
