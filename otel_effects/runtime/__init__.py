"""What runs inside the agent: contracts, the guard, the reconciler and runs."""
