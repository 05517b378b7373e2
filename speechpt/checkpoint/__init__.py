"""Our checkpoints, which are transformers folders with our training state beside them, and the runs that hold them."""

CHECKPOINTS = "a checkpoint or run folder, a transformers folder or hub name, or a fairseq .pt file"
