"""Runs Python subjects for the stridecheck program. It never draws, judges or shrinks a case."""
