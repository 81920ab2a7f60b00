"""What the archive says, as JSON values, terminal text and report files."""
