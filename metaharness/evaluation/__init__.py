"""One candidate on many episodes."""
