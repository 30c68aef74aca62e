from post_office import MAIL, report, send_email
from pydantic_ai import Agent, Tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

script = iter(
    [ToolCallPart("send_email", MAIL), ToolCallPart("send_email", MAIL), TextPart("Done.")]
)
model = FunctionModel(lambda messages, info: ModelResponse([next(script)]))

agent = Agent(model, tools=[Tool(send_email, timeout=5)])
result = agent.run_sync("Tell the customer.", conversation_id="chat-1")
report(message.parts[0].content for message in result.all_messages()[2::2])
