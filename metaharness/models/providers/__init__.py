"""The built-in providers: `anthropic`, `openai` and `local`. `http` and `endpoint` are what the first two share."""
