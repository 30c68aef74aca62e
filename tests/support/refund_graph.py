"""One node refunds and asks: `python -m tests.support.refund_graph FOLDER start|resume`."""

import sys
from pathlib import Path

from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from tests.support.langchain_agent import GO, THREAD, graph, reads


def main(folder, step):
    @tool
    def refund(order: str) -> str:
        """Refund an order."""
        with Path(folder, "refunds").open("a") as refunds:
            refunds.write(f"{order}\n")
        return "refunded"

    @tool
    def ask_human(question: str) -> str:
        """Ask a person."""
        return interrupt(question)

    turn = [("refund", {"order": "A1"}), ("ask_human", {"question": "close the ticket?"})]
    with SqliteSaver.from_conn_string(f"{folder}/graph.db") as saver:
        agent = graph([], [turn], checkpointer=saver, tool_node=ToolNode([refund, ask_human]))
        state = agent.invoke(GO if step == "start" else Command(resume="yes"), THREAD)
    print("interrupted" if "__interrupt__" in state else "\n".join(r.text for r in reads(state)))


if __name__ == "__main__":
    main(*sys.argv[1:])
