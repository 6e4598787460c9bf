from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from shared import BASE_URL, STEPS, TASK, lookup

agent = create_agent(ChatOpenAI(model="scripted", base_url=BASE_URL, api_key="none"), [lookup])
agent.invoke({"messages": [{"role": "user", "content": TASK}]}, {"recursion_limit": 2 * STEPS + 10})
