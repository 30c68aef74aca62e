import json

from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, function_tool
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage
from post_office import MAIL, report, send_email

calls = [
    ResponseFunctionToolCall(
        type="function_call", name="send_email", call_id=id_, arguments=json.dumps(MAIL)
    )
    for id_ in ("call_1", "call_2")
]
text = [{"type": "output_text", "text": "Done.", "annotations": []}]
done = ResponseOutputMessage(
    type="message", id="m", role="assistant", status="completed", content=text
)
script = iter([*calls, done])


class ScriptedModel(Model):
    async def get_response(self, *args, **kwargs):
        return ModelResponse([next(script)], Usage(), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


agent = Agent("clerk", model=ScriptedModel(), tools=[function_tool(send_email)])
settings = RunConfig(group_id="chat-1", tracing_disabled=True)
result = Runner.run_sync(agent, "Tell the customer.", run_config=settings)
report(item.output for item in result.new_items if item.type == "tool_call_output_item")
