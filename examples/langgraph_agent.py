from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from post_office import MAIL, report, send_email


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


calls = [{"name": "send_email", "args": MAIL, "id": f"call_{number}"} for number in (1, 2)]
script = [*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("Done.")]
show_errors_to_model = ToolRetryMiddleware(max_retries=0)

agent = create_agent(
    ScriptedModel(messages=iter(script)), [send_email], middleware=[show_errors_to_model]
)
state = agent.invoke(
    {"messages": ["Tell the customer."]}, {"configurable": {"thread_id": "chat-1"}}
)
report(message.text for message in state["messages"] if isinstance(message, ToolMessage))
