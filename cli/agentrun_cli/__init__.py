"""The `agentrun` command."""
