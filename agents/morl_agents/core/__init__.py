"""What all agents share: the base classes, the episode loop and saving."""
