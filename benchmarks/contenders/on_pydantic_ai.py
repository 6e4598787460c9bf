from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from shared import BASE_URL, STEPS, TASK, lookup

model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=BASE_URL, api_key="none"))
Agent(model, tools=[lookup]).run_sync(TASK, usage_limits=UsageLimits(request_limit=STEPS + 5))
