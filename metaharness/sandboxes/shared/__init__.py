"""Parts that several kinds of sandbox use."""
