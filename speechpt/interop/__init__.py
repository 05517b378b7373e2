"""Other programs' model files: fairseq's and transformers'. `families.py` has every foreign name."""
