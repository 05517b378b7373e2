"""`speechpt review`: the command, and the page that it writes. The page's own files are in `page/`."""

from speechpt.review.command import main

__all__ = ["main"]
