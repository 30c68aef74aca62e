"""Shows the config's limits in the tool definitions that each framework sends to its model."""
