"""What writes new harnesses: our agent, any command, or the tuner. All read the same workspace."""
