"""The transcript formats of other tools.

`reader` finds the transcripts in a user's files. Each format (`atif`, `chats`, `inspect_logs`) parses its own into a
`conversation.Conversation`, which then becomes a trace. `atif` also writes our traces in its format.
"""
