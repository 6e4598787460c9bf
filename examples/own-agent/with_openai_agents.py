"""An ordinary agent on the OpenAI Agents SDK. It streams."""

import asyncio
import os

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI
from rooms import INSTRUCTIONS, book_room, check_slot, find_rooms

agent = Agent(
    name="Office assistant",
    instructions=INSTRUCTIONS,
    model=OpenAIChatCompletionsModel(os.environ["MODEL"], AsyncOpenAI()),
    tools=[function_tool(tool) for tool in (find_rooms, check_slot, book_room)],
)


async def main() -> None:
    run = Runner.run_streamed(agent, os.environ["AGENTRUN_TASK"])
    async for event in run.stream_events():
        if event.type == "run_item_stream_event":
            print(event.name)
    print(run.final_output)


asyncio.run(main())
