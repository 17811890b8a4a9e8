"""What only an exported script runs: it starts ranks, computes the expected values on one device, and compares."""
