"""The model calls the tool once here. It is CrewAI that calls it again."""

import json
import os

os.environ["CREWAI_DISABLE_TELEMETRY"] = "true"

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool
from post_office import MAIL, report, send_email

script = iter([f"Action: send_email\nAction Input: {json.dumps(MAIL)}", "Final Answer: Done."])
answers = []


class ScriptedModel(BaseLLM):
    def call(self, messages, *args, **kwargs):
        said = [message["content"] for message in messages if message["role"] == "assistant"]
        answers.extend(text.rpartition("Observation:")[2] for text in said)
        return next(script)


model = ScriptedModel(model="scripted")
agent = Agent(
    role="clerk", goal="Send mail.", backstory="A clerk.", llm=model, tools=[tool(send_email)]
)
task = Task(description="Tell the customer.", expected_output="Done.", agent=agent)
Crew(agents=[agent], tasks=[task], tracing=False).kickoff()
report(answers)
