"""Loss functions with static shapes. They know no config, device or batch."""
