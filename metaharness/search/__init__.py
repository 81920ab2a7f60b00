"""The loop, what it can afford, and the frontier."""
