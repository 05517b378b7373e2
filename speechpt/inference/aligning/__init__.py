"""Align a long recording with its imperfect text. `search.py` is the place to start."""
