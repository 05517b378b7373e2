"""Text: vocabularies, normalisation, decoding and error rates."""
