"""The training loop and its parts. They know the `Task` interface in `task.py`, and no objective."""
