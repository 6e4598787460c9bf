"""The runner: it checks every model request and tool call, and records it, before it is sent."""
