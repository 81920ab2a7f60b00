"""What the host learns from a harness's files without running them: its seed folder, its needs and its syntax."""
