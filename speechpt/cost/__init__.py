"""`speechpt plan`: what an update costs on a TPU, with no chip, and from the real compiler where it is installed."""
