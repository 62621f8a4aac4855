"""The tasks that run code in a sandbox, by name."""

TASKS: dict[str, str] = {}
