"""What the commands share: their flags, how they end, and how a job of several processes starts."""
