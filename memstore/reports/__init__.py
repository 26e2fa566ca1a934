"""What the agents did, what it cost, and what another budget or no memory would have made of it."""
