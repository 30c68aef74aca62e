"""A pydantic-ai agent with a scripted model."""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from tests.support.framework_contract import Read


def scripted(name, calls, reads, **options):
    """`reads` is filled with the tool results as a model's provider would be sent them."""

    def model(messages, info):
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if turn:
            part = messages[-1].parts[0]
            if isinstance(part, ToolReturnPart):
                reads.append(Read(part.model_response_str(), part.outcome != "success"))
            else:
                reads.append(Read(part.model_response(), True))
        if turn < len(calls):
            return ModelResponse([ToolCallPart(name, calls[turn], f"call_{turn}")])
        return ModelResponse([TextPart("done")])

    return Agent(FunctionModel(model), **options)
