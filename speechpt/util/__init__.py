"""Plumbing that knows nothing of speech: paths and URLs, text files, processes and the console."""
