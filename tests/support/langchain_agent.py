"""A LangGraph agent with a scripted model."""

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from tests.support.framework_contract import Read

THREAD = {"configurable": {"thread_id": "thread-1"}}
GO = {"messages": [("user", "go")]}


def graph(tools, turns, *, checkpointer=None, tool_node=None, **node_options):
    """In each of `turns` the model makes a list of calls, each a name and arguments."""

    def model(state):
        turn = sum(isinstance(message, AIMessage) for message in state["messages"])
        calls = turns[turn] if turn < len(turns) else []
        made = [
            {"name": name, "args": dict(arguments), "id": f"call_{turn}_{index}"}
            for index, (name, arguments) in enumerate(calls)
        ]
        return {"messages": [AIMessage("", tool_calls=made)]}

    builder = StateGraph(MessagesState)
    builder.add_node("model", model)
    builder.add_node("tools", tool_node or ToolNode(tools, handle_tool_errors=True), **node_options)
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    return builder.compile(checkpointer)


def reads(state):
    messages = [message for message in state["messages"] if isinstance(message, ToolMessage)]
    return [Read(message.text, message.status == "error") for message in messages]
