"""Files of other agents that have no effect here, and of which the user is told."""
