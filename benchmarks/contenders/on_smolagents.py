from shared import BASE_URL, STEPS, TASK, lookup
from smolagents import LogLevel, OpenAIModel, ToolCallingAgent, tool

model = OpenAIModel("scripted", api_base=BASE_URL, api_key="none")
ToolCallingAgent([tool(lookup)], model, max_steps=STEPS + 5, verbosity_level=LogLevel.OFF).run(TASK)
