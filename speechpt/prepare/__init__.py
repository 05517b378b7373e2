"""`speechpt manifest`: turn a corpus into manifests, labels and shards. `pipeline.py` has the steps in order."""
