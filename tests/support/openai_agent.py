"""An OpenAI Agents SDK agent with a scripted model."""

import json

from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage, set_trace_processors
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from tests.support.framework_contract import Read

set_trace_processors([])  # The default one uploads.


class Scripted(Model):
    def __init__(self, name, calls):
        self.name, self.calls, self.reads = name, calls, []

    async def get_response(self, system_instructions, input, *_, **__):  # noqa: A002
        outputs = [item["output"] for item in input if item.get("type") == "function_call_output"]
        self.reads = [Read(o if isinstance(o, str) else o[0]["text"]) for o in outputs]
        turn = len(outputs)
        if turn < len(self.calls):
            arguments = json.dumps(self.calls[turn])
            item = ResponseFunctionToolCall(
                type="function_call", name=self.name, call_id=f"call_{turn}", arguments=arguments
            )
        else:
            text = ResponseOutputText(type="output_text", text="done", annotations=[])
            item = ResponseOutputMessage(
                type="message", id="m", role="assistant", status="completed", content=[text]
            )
        return ModelResponse([item], Usage(), None)

    async def stream_response(self, *args, **kwargs):
        output = (await self.get_response(*args, **kwargs)).output
        response = Response.model_construct(id="r", output=output, usage=None, status="completed")
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


async def converse(name, calls, **agent):
    model = Scripted(name, calls)
    await Runner.run(
        Agent("agent", model=model, **agent), "go", run_config=RunConfig(group_id="group-1")
    )
    return model.reads
