"""Read any recording as mono float32 at 16 kHz."""
