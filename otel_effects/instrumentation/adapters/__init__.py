"""One module for each framework. Each imports its framework only inside its hooks."""
