"""The gateway: the user's own agent speaks Chat Completions to it, and so runs under the built-in loop's guards."""

from agentrun_runner.gateway.agents import Child, Neighbour
from agentrun_runner.gateway.attempt import run_gateway

__all__ = ["Child", "Neighbour", "run_gateway"]
