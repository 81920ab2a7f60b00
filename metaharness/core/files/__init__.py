"""Working with files: folders as values, safe writing, path patterns, and turning bytes into text."""
