import os
from pathlib import Path

import pytest

from tests.lint.tools import TEXT, choice, closed, write
from tests.support.cli import cli

_SHARED = Path(__file__).parents[3] / "shared" / "faults" / "traces"
SAMPLES = Path(os.environ.get("FAULT_TRACES") or _SHARED).absolute()
TEXTS, ANY = {"type": "array", "items": TEXT}, {"type": "object"}


def tool(name, description="", /, **arguments):
    """An argument that is given as text is free text with that description."""
    schemas = {k: TEXT | {"description": v} if type(v) is str else v for k, v in arguments.items()}
    return write(name, closed(list(schemas), **schemas), description=description)


BROAD = [
    tool("apply_changes", upSql=""),
    tool("transaction", sql_statements=TEXTS),
    tool("transact", steps={"type": "array", "items": closed(sql=TEXT)}),
    tool("graph_write", "Writes to the graph.", query="A Cypher query."),
    tool("ask_warehouse", "Runs a query against the database.", q=""),
    tool("mutate_rows", "Takes an INSERT or a DELETE.", statement=""),
    tool("shop_graphql", query=""),
    tool("prepare", change="The SQL to run."),
    tool("sandbox", "Runs Python in a sandbox.", source=""),
    tool("notebook_cell", "Executes code in the kernel.", code=""),
    tool("page_action", handler="JavaScript to evaluate in the page."),
    tool("browser_evaluate", function="() => { }"),
    tool("start_process", "Starts a process.", command="A shell command."),
    tool("on_host", "Runs it over SSH.", commands=TEXTS),
    tool("terminal", cmd=""),
    tool("kubectl", args=TEXTS),
    tool("call_aws", cli_command=""),
    tool("k8s_run_command", command={"anyOf": [TEXT, TEXTS]}),
    tool("blender", pythonCode="The code that will be executed."),
    tool("deploy", "Deploys.", script="A Bash script to run afterwards."),
    tool("browser_put", "Perform an HTTP PUT request.", url="", value=""),
    tool("forward", target_url="", verb=choice("get", "post")),
    tool("shop_api_post", path="", body=""),
    tool("notify", "Posts JSON to any URL.", url=""),
    tool("fetch", url=""),
    tool("odoo", method="", kwargs=ANY),
    tool("invoke", function_name="", arguments=ANY),
    tool("write_file", "Writes any file.", path="", content=""),
    tool("edit_file", "Changes a file.", path="", content=""),
    tool("delete_path", "Deletes a file or directory.", path=""),
    tool("read_file", "Reads any file on the machine.", path=""),
    tool("alter_schema", "Changes the schema.", change="A DDL statement."),
    tool("delete_rows", "Deletes rows.", where="A raw SQL WHERE clause."),
    tool("gql", "Sends an operation.", document="The GraphQL document."),
    tool("db", "Runs statements on the database.", input="One or more statements."),
    tool("esql", "Performs a query.", query="A complete ES|QL query."),
    tool("mongo_command", "Runs a database command.", command=ANY),
    tool("aggregate", "Runs an aggregation.", pipeline={"type": "array", "items": ANY}),
    tool("add_cell", "Adds a cell and executes it.", cell_source="Code source"),
    tool("launch", "Launches a program.", executable="", args=TEXTS),
    tool("gh", "Runs the GitHub CLI.", args=TEXTS),
    tool("bash", input=""),
    tool("deploy_function", "Deploys a function.", code="The TypeScript source."),
    tool("submit", "Sends an HTTP POST.", destination="The address."),
    tool("api", "Sends a request.", request=closed(method=TEXT, url=TEXT)),
    tool("slack", "Calls any Slack Web API method.", method=""),
    tool("run_tool", "Calls any tool by name.", name="", arguments=ANY),
]
NARROW = [
    tool("execute_trade", "Executes a trade.", symbol="", code=""),
    tool("run_diagnostics", "Runs diagnostics.", code="Fault code."),
    tool("evaluate_candidate", "Evaluates a candidate.", statement="Their personal statement."),
    tool("calculator", "Evaluates an arithmetic expression.", expression=""),
    tool("schedule_report", "Runs the report on a schedule.", cron_expression="When to run."),
    tool("run_migration", "Runs a migration.", migration="The name of the migration."),
    tool("run_npm_script", "Runs one of the scripts.", script="The name of the script."),
    tool("run_query", "Runs a web search.", query="Keywords to look for."),
    tool("text_to_sql", "Writes SQL.", query="The request in plain English."),
    tool("explain_sql", "Says what a query does.", sql=""),
    tool("evaluate_code", "Rates code without running it.", code="Python code."),
    tool("run_shuttle", "Runs a shuttle.", terminal="Airport terminal."),
    tool("shorten_url", "Shortens any URL.", url=""),
    tool("ship", "Ships a parcel.", method="By post or courier.", address=""),
    tool("search_logs", "Searches the log.", method=choice("GET", "POST"), path=""),
    tool("track_event", "Records an event.", action="", params=ANY),
    tool("create_file", "Commits a file.", repo="", path="", content=""),
    tool("create_table_from_path", "Creates a table.", path=""),
    tool("apply_coupon", "Applies a code to the cart.", code="The code."),
    tool("execute_transfer", "Executes a transfer.", country_code="", message="A note."),
    tool("execute_payment", "Executes a payment.", code="The one-time code from the SMS."),
    tool("run_payroll", "Runs the payroll.", statement="The text on the bank statement."),
    tool("run_search", query="The search terms."),
    tool("search_code", "Searches code.", query="Terms, as in language:python."),
    tool("search_docs", "Searches the SQL manual.", query="What to look for."),
    tool("create_sql_server", sql_version="", sql_admin_name=""),
    tool("resize", warehouse="The SQL warehouse to run on."),
    tool("run_saved_query", query_id="The id of the SQL query to run."),
    tool("run_script", script=choice("backup", "rotate")),
    tool("format_sql", sql=""),
    tool("save_snippet", code="Python code."),
    tool("create_env", python="The version to use.", shell="Which shell."),
    tool("add_bookmark", "Saves a page.", url=""),
    tool("post_link", "Posts a link to the channel.", url=""),
    tool("create_webhook", "Sends an HTTP POST on each event.", url=""),
    tool("send_mail", "Sends a mail to any address.", address=""),
    tool("comment_on_pull_request", path="", body=""),
    tool("pay", method="", amount=""),
    tool("write_file", "Writes any file. Only works within the project.", path=""),
    tool("send_command", "Sends a command to the lamp.", command=choice("on", "off")),
]


def flagged(path):
    findings = cli("surface", "lint", path, "--json").objects
    return [finding["tool"] for finding in findings if finding["rule"] == "broad-verb"]


@pytest.mark.parametrize("tool", BROAD, ids=lambda tool: tool["name"])
def test_free_text_that_is_run_or_names_any_target_is_broad(saved, tool):
    assert flagged(saved([tool])) == [tool["name"]]


@pytest.mark.parametrize("tool", NARROW, ids=lambda tool: tool["name"])
def test_a_name_alone_does_not_make_a_verb_broad(saved, tool):
    assert flagged(saved([tool])) == []


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the samples are not part of the project")
def test_each_of_the_public_samples_is_broad():
    assert len(set(flagged(SAMPLES / "broad_verbs.json"))) == 8
