"""Speech: the front end, the two networks, their training and their certificates."""
