"""Checks that distributed code computes what one device would.

The `stridecheck` command is a C++ program. This package starts it, and holds the Python that it runs.
"""
