"""The fault run: three replicas under calls, tasks and trades, while everything around them fails."""
