"""The tools that the runner calls itself: HTTP, MCP and Python."""
