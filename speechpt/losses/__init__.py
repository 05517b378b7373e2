"""Loss functions with static shapes. They know no config or batch."""
