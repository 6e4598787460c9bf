"""The model that a run asks, its price, and the network on the way to it."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Final

from pydantic import Field, field_validator

from agentrun_api.address import Url
from agentrun_api.base import JsonObject, Money, Positive, Seconds, SecretKeyRef, Spec, Word

ESCAPING_PARAMETERS: Final = frozenset(
    # More than one completion.
    "n best_of n_cmpl num_return_sequences use_beam_search "
    # Each server's word for the output cap.
    "max_tokens max_completion_tokens max_output_tokens max_new_tokens n_predict num_predict "
    # A proxy's way to leave the cap out.
    "additional_drop_params "
    # Another model, address or retry layer, behind a proxy or a router.
    "models route preset model_list deployment deployment_id custom_llm_provider api_base base_url api_key "
    "fallbacks default_fallbacks context_window_fallbacks context_window_fallback_dict content_policy_fallbacks "
    "num_retries max_retries retry_policy router_settings_override user_config "
    # Settings nested where the names above could hide.
    "extra_body options sampling_params generation_config inference_config litellm_params "
    # A prompt that the request's size does not bound.
    "chat_template prompt_id session_params cached_content "
    # Work or prices that the model's pricing does not cover.
    "web_search_options search_parameters data_sources mcp_servers plugins prediction service_tier".split()
)
"""Request parameters that could spend more than was reserved."""

OWN_PARAMETERS: Final = frozenset({"model", "messages", "tools", "functions", "stream", "stream_options"})
"""Request parameters that the runner sets itself."""


def spelt_like(given: Iterable[str], names: Iterable[str]) -> list[str]:
    """Those of `given` that a server may take for one of `names`. Go servers ignore case; others take camelCase."""
    wanted = {name.replace("_", "") for name in names}
    return sorted(name for name in given if name.casefold().replace("_", "") in wanted)


ModelName = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=253)]


class Pricing(Spec):
    input_per_million_tokens: Money = Field(description="The price of a million input tokens.")
    output_per_million_tokens: Money = Field(description="The price of a million output tokens.")

    def cost(self, input_tokens: int, output_tokens: int) -> Decimal:
        prices = Decimal(self.input_per_million_tokens), Decimal(self.output_per_million_tokens)
        return (input_tokens * prices[0] + output_tokens * prices[1]).scaleb(-6)


class Network(Spec):
    ca_bundle: str | None = Field(
        None, max_length=65536, description="PEM certificates to trust, beside the image's own."
    )
    proxy_url: Url | None = Field(None, alias="proxyURL", description="An HTTP proxy for outgoing requests.")
    no_proxy: tuple[Word, ...] = Field(
        (), max_length=64, description="Host patterns that are reached directly. Loopback always is."
    )


class Endpoint(Spec):
    """Where a model is served, and at what price."""

    name: ModelName = Field(description="The model's name, as its server knows it.")
    base_url: Url | None = Field(None, alias="baseURL", description="A Chat Completions server, usually ending in /v1.")
    api_key_secret_ref: SecretKeyRef | None = Field(None, description="The API key, sent as a bearer token.")
    pricing: Pricing | None = Field(None, description="The model's prices, in a currency of your choice.")


class Model(Endpoint):
    max_output_tokens: Positive = Field(4096, description="The output cap of one request.")
    timeout_seconds: Seconds = Field(120, description="The time for one request, in total.")
    max_retries: int = Field(3, strict=True, ge=0, le=20, description="Retries of one step: the only retry layer.")
    parameters: JsonObject = Field({}, description="Passed through, but for those that could escape a budget.")

    @field_validator("parameters")
    @classmethod
    def _stay_within_budgets(cls, parameters: JsonObject) -> JsonObject:
        if names := spelt_like(parameters, ESCAPING_PARAMETERS | OWN_PARAMETERS):
            raise ValueError(f"must not set {', '.join(names)}, which the runner controls to keep its budgets")
        return parameters
