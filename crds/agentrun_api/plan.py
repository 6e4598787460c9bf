"""A resolved run: the policy that the guards hold it to, and all that its runner needs."""

import hashlib
from decimal import Decimal
from typing import Literal

from pydantic import Field

from agentrun_api.base import JsonObject, Record, SecretKeyRef
from agentrun_api.limits import ResolvedLimits
from agentrun_api.model import Model, Network, Pricing
from agentrun_api.tools import Effect, EnvVar, Http, Mcp, Python, Value


class ToolRule(Record):
    effect: Effect
    needs_approval: bool
    max_calls: int | None = None
    max_repeats: int | None = None
    stop_on_timeout: bool = True
    definition: str
    """A digest of where the tool's calls go and what they may hold."""


class ModelRule(Record):
    max_output_tokens: int
    pricing: Pricing | None = None

    def cost(self, input_tokens: int, output_tokens: int) -> Decimal:
        return self.pricing.cost(input_tokens, output_tokens) if self.pricing else Decimal(0)


class AgentRule(Record):
    approval_hold_seconds: int
    restartable: bool


class Policy(Record):
    """The part of a plan that is permanent in the journal. It holds no content, and is all that the guards read."""

    limits: ResolvedLimits
    models: dict[str, ModelRule]
    tools: dict[str, ToolRule]
    on_limit: Literal["Stop", "Summarize"] = "Stop"
    agent: AgentRule | None = None
    """Set when the user's own agent runs behind the gateway."""

    @property
    def restartable(self) -> bool | None:
        return self.agent.restartable if self.agent else None


class PlannedModel(Model):
    base_url: str = Field(alias="baseURL")
    listed: bool = False
    """The queue lists it, so its key is in the operator's namespace and comes from the journal."""
    network: Network | None = None

    @property
    def key_id(self) -> str | None:
        return secret_id(self.api_key_secret_ref, listed=self.listed) if self.api_key_secret_ref else None


class McpTarget(Record):
    server: str
    name: str


class PlannedTool(Record):
    """One tool as the model sees it. With none of `http`, `mcp` and `python`, the user's own agent runs it."""

    name: str
    field: str
    """Where the run's spec defines it, for messages."""
    description: str | None = None
    parameters: JsonObject | None = None
    http: Http | None = None
    mcp: McpTarget | None = None
    python: Python | None = None
    timeout_seconds: int
    max_result_bytes: int
    sensitive_fields: tuple[str, ...] = ()


class Plan(Record):
    policy: Policy
    task: str
    instructions: str | None = None
    output_schema: JsonObject | None = None
    models: tuple[PlannedModel, ...]
    """The run's model, then the agent's extra ones."""
    tools: tuple[PlannedTool, ...] = ()
    servers: dict[str, Mcp] = {}
    network: Network | None = None
    """The network for tools."""
    agent_env: tuple[EnvVar, ...] = ()
    """The environment of the user's own agent. The runner needs its Secrets too, to keep them out of traces."""

    def own_secrets(self) -> dict[str, SecretKeyRef]:
        """The Secret keys, in the run's namespace, that the runner needs, by `secret_id`."""
        values: list[Value] = [header for tool in self.tools if tool.http for header in tool.http.headers]
        values += [value for server in self.servers.values() for value in (*server.headers, *server.env)]
        refs = [value.secret_key_ref for value in (*values, *self.agent_env)]
        refs += [model.api_key_secret_ref for model in self.models if not model.listed]
        return {secret_id(ref): ref for ref in refs if ref}

    def listed_secrets(self) -> dict[str, SecretKeyRef]:
        """The Secret keys, in the operator's namespace, that the journal hands to the runner, by `secret_id`."""
        refs = [model.api_key_secret_ref for model in self.models if model.listed]
        return {secret_id(ref, listed=True): ref for ref in refs if ref}


def secret_id(ref: SecretKeyRef, *, listed: bool = False) -> str:
    """A name for one Secret key. For a run's own Secret, it is also the runner's environment variable."""
    digest = hashlib.sha256(f"{listed}/{ref.name}/{ref.key}".encode()).hexdigest()
    return f"AGENTRUN_SECRET_{digest[:16].upper()}"
