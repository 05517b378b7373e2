"""The speech encoder and its layers. They know no device, file or schedule. `data/batch.py` names the shapes."""
