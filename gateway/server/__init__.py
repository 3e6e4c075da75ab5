"""`farebox serve`: the processes around the application, from start-up to a clean stop."""
