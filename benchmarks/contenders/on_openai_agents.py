from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI
from shared import BASE_URL, STEPS, TASK, lookup

model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI(base_url=BASE_URL, api_key="none"))
Runner.run_sync(Agent("bench", model=model, tools=[function_tool(lookup)]), TASK, max_turns=STEPS + 5)
