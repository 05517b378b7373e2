"""The checks of `speechpt doctor`."""
