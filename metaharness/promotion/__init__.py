"""Held-out evaluation and the statistics that decide a promotion."""
