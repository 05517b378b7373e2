"""Losses: from a model's output and its batch to a summed loss and statistics that can be added up."""
