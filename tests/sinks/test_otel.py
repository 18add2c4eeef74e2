import sys

import pytest
import reactivex as rx
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from reactivex import operators as ops

import opencode_rx as oc
from opencode_rx import operators as op, sinks
from opencode_rx.testing import Step, tools
from tests.programs import CHECKOUT, execute

RECORDINGS = CHECKOUT / "tests/recordings"


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


@pytest.fixture
def trace(provider, exporter):
    async def trace(source, **options):
        await oc.drain(source, sinks.OpenTelemetry(provider, **options))
        return sorted(exporter.get_finished_spans(), key=lambda span: span.start_time)

    return trace


def recorded(name):
    return oc.from_file(RECORDINGS / name / "stream.sse").pipe(op.standard())


def tree(spans, parent=None):
    children = [span for span in spans if (span.parent and span.parent.span_id) == parent]
    return [
        (span.attributes["gen_ai.operation.name"], *tree(spans, span.context.span_id)) for span in children
    ]


def doing(spans, operation):
    return [span for span in spans if span.attributes["gen_ai.operation.name"] == operation]


def secret_turn(opencode):
    child = opencode.model.script(Step("secret", tools.read("secret.txt")), "secret")
    steps = Step("secret", tools.subagent(child, description="secret"), reasoning="secret"), "secret"
    return opencode.server.run(f"secret {opencode.model.script(*steps)}", title="secret").events


async def test_a_real_turn_is_nested_as_it_ran_and_holds_no_text(opencode, trace):
    spans = await trace(secret_turn(opencode))
    subagent = ("invoke_agent", ("chat",), ("execute_tool",), ("chat",))
    assert tree(spans) == [("invoke_agent", ("chat",), ("execute_tool", subagent), ("chat",))]
    assert [span.name for span in doing(spans, "invoke_agent")] == [
        "invoke_agent build",
        "invoke_agent general",
    ]
    assert (
        sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans)
        == opencode.model.spent().input_tokens
    )
    callers = doing(spans, "invoke_agent") + doing(spans, "chat")
    assert {span.attributes["gen_ai.provider.name"] for span in callers} == {"scripted"}
    failed = [span.name for span in spans if span.status.status_code is StatusCode.ERROR]
    assert failed == ["execute_tool read"]
    assert not any("secret" in span.to_json() for span in spans)
    assert doing(spans, "chat")[0].end_time <= doing(spans, "invoke_agent")[1].start_time


async def test_text_is_recorded_when_asked_for(opencode, trace):
    spans = await trace(secret_turn(opencode), content=True)
    [message] = doing(spans, "chat")[0].attributes["gen_ai.output.messages"]
    assert [part["type"] for part in message["parts"]] == ["reasoning", "text", "tool_call"]
    read = doing(spans, "execute_tool")[1].attributes
    assert "secret.txt" in read["gen_ai.tool.call.arguments"].values()
    assert "secret.txt" in read["gen_ai.tool.call.result"]


@pytest.mark.parametrize("content", [False, True])
async def test_names_and_values_are_those_of_the_conventions(trace, content):
    scope, model, usage = oc.Scope("root", "root"), "amazon-bedrock/claude", oc.Usage(90, 9, 20, 30)
    events = [
        oc.TurnStarted(scope, 1000, "/project"),
        oc.UserMessage(scope, 1000, "prompt", "private"),
        oc.StepStarted(scope, 1100, "step", model, "build"),
        oc.ToolUse(scope, 1400, "call", "bash", {}, "shell", "private"),
        oc.ToolResult(scope, 1900, "call", "bash", "", False, duration_ms=40),
        oc.UsageEvent(scope, 1900, "step", "step", model, usage, first_token_ms=250, finish="tool-calls"),
        oc.UsageEvent(scope, 3000, "summary", "compaction", model, usage, duration_ms=700),
        oc.Custom(scope, 3000, "mine", {"note": "private"}),
        oc.Result(scope, 3000, "completed", changes=(oc.FileChange("private.py", "added"),)),
    ]
    turn, step, tool, summary = spans = await trace(rx.from_iterable(events), content=content)
    assert step.attributes["gen_ai.provider.name"] == "aws.bedrock"
    assert step.attributes["gen_ai.usage.cache_write.input_tokens"] == 30
    assert step.attributes["gen_ai.response.time_to_first_chunk"] == 0.25
    assert step.attributes["gen_ai.response.finish_reasons"] == ("tool-calls",)
    assert (tool.attributes["opencode.tool.kind"], tool.attributes["opencode.tool.duration_ms"]) == (
        "shell",
        40,
    )
    assert summary.end_time - summary.start_time == 700_000_000
    assert (turn.attributes["opencode.directory"], turn.attributes["opencode.changed_files"]) == (
        "/project",
        1,
    )
    assert [event.name for event in turn.events] == ["opencode.user_message", "opencode.custom"]
    assert sum(span.to_json().count("private") for span in spans) == (3 if content else 0)


@pytest.mark.parametrize("name", sorted(f"{path.parent.name}/{path.name}" for path in RECORDINGS.glob("*/*")))
async def test_every_recorded_turn_call_and_subagent_has_one_span(name, trace):
    events = recorded(name).pipe(ops.to_list()).run()
    spans = await trace(rx.from_iterable(events))
    of = lambda *kinds: [event for event in events if isinstance(event, kinds)]  # noqa: E731
    assert len(doing(spans, "invoke_agent")) == len(of(oc.Result, oc.SubagentStarted))
    assert len(doing(spans, "execute_tool")) == len(of(oc.ToolUse))
    counted = [span.attributes for span in doing(spans, "chat") if "opencode.purpose" in span.attributes]
    assert len(counted) == len(of(oc.UsageEvent))
    assert sum(each.get("gen_ai.usage.output_tokens", 0) for each in counted) == sum(
        event.usage.output_tokens or 0 for event in of(oc.UsageEvent)
    )
    assert not any(span.attributes.get("error.type") == "unfinished" for span in spans)


async def test_a_failed_turn_is_an_error_of_its_kind(trace):
    [turn] = doing(await trace(recorded("2.2.5/provider-error")), "invoke_agent")
    assert turn.attributes["error.type"] == recorded("2.2.5/provider-error").run().error.kind
    assert (turn.status.status_code, turn.status.description) == (StatusCode.ERROR, None)


async def test_a_stream_that_stops_early_ends_its_spans_as_unfinished(trace):
    cut = ops.take_while(lambda event: not isinstance(event, oc.ApprovalRequested), inclusive=True)
    spans = await trace(recorded("2.2.5/permission").pipe(cut))
    [turn], [call] = doing(spans, "invoke_agent"), doing(spans, "execute_tool")
    assert turn.attributes["error.type"] == call.attributes["error.type"] == "unfinished"
    assert [event.name for event in turn.events] == ["opencode.user_message", "opencode.approval_requested"]


async def test_a_turn_joins_the_trace_of_the_code_that_drains_it(provider, trace):
    with provider.get_tracer("app").start_as_current_span("request") as request:
        [turn] = doing(await trace(recorded("2.2.5/text")), "invoke_agent")
    assert turn.parent.span_id == request.context.span_id


async def test_without_the_extra_the_error_says_what_to_install():
    code = "import sys; sys.modules['opentelemetry'] = None; from opencode_rx.sinks import OpenTelemetry"
    assert "opencode-rx[otel]" in (await execute(sys.executable, "-c", code)).err
