"""Read the corpus formats of other toolkits, and people's own tables."""
