import asyncio
import io
import threading
import time
import unicodedata

import pyte
import pytest
from hypothesis import given, strategies as st
from rich.segment import Segments

import opencode_rx as oc
from opencode_rx import sinks
from opencode_rx.sinks.console.transcript import Transcript
from tests.programs import until

ROOT = oc.Scope("root", "root", None, "here")
LEFT = oc.Scope("left", "root", "call_left", "here")
RIGHT = oc.Scope("right", "root", "call_right", "here")
DEEP = oc.Scope("deep", "root", "call_deep", "here")
SPENT = oc.Usage(1000, 50, 0, 0, 0, 0.25, complete=True)


def text(words, scope=ROOT, part="part"):
    return oc.TextDelta(scope, None, words, part, 0)


def start(child, name, parent=ROOT):
    return oc.SubagentStarted(parent, None, child.subagent_task_id, child.session_id, "general", name)


def end(child, parent=ROOT):
    return oc.SubagentCompleted(parent, None, child.subagent_task_id, child.session_id, "completed", SPENT)


def spend(scope=ROOT):
    return oc.UsageEvent(scope, None, "call", "step", "model", SPENT)


async def piped(*events):
    """The lines after the session's heading."""
    sink = sinks.Console(file := io.StringIO())
    await sink.write(events)
    await sink.close()
    return file.getvalue().split("\n")[1:-1]


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def rows(self):
        screen = pyte.Screen(60, 20)
        pyte.Stream(screen).feed(self.getvalue().replace("\n", "\r\n"))
        self.cursor_hidden = screen.cursor.hidden
        return [row.rstrip() for row in screen.display if row.strip()][1:]


@pytest.fixture
def terminal(monkeypatch):
    for name, value in {"TERM": "xterm-256color", "COLUMNS": "60", "LINES": "20"}.items():
        monkeypatch.setenv(name, value)
    return Terminal()


async def test_a_piped_turn_is_plain_text():
    assert await piped(
        text("Let me "),
        text("look.\r\n\nNow"),
        oc.ToolUse(ROOT, None, "1", "bash", {"description": "List", "command": "ls"}),
        oc.ToolResult(ROOT, None, "1", "bash", "a\nb\nc\n", False),
        oc.ToolResult(ROOT, None, "2", "bash", "", False, exit_code=3),
        oc.TodoListUpdated(ROOT, None, (oc.Todo("Look", "completed"), oc.Todo("Fix", "pending"))),
        oc.Result(ROOT, None, "completed", usage=SPENT),
    ) == [
        "Let me look.",
        "",
        "Now",
        "● bash ls",
        "  ↳ bash: a (+2 lines)",
        "  ✗ bash (exit 3): no output",
        "● todos 1/2",
        "  ☑ Look",
        "  ☐ Fix",
        "✓ completed · 1,050 tokens · $0.2500",
    ]


async def test_subagents_form_a_tree_and_their_interleaved_text_stays_apart():
    assert await piped(
        *(start(LEFT, "Left"), start(RIGHT, "Right")),
        *(text("one ", LEFT), text("uno ", RIGHT), text("two", LEFT), text("dos", RIGHT)),
        *(start(DEEP, "Deep", LEFT), text("down", DEEP), end(DEEP, LEFT), end(RIGHT)),
    ) == [
        "├─ Left · general",
        "├─ Right · general",
        "│  [Left] one two",
        "│  ├─ Deep · general",
        "│  │  [Deep] down",
        "│  ├─ ✓ Deep completed · 1,050 tokens · $0.2500",
        "│  [Right] uno dos",
        "├─ ✓ Right completed · 1,050 tokens · $0.2500",
    ]


async def test_subagents_of_one_name_are_numbered():
    lines = await piped(start(LEFT, "Job"), start(RIGHT, "Job"), text("b", RIGHT))
    assert lines == ["├─ Job · general", "├─ Job 2 · general", "│  [Job 2] b"]


async def test_a_heading_marks_each_change_of_root_session():
    other = oc.Scope("root", "root", None, "there")
    lines = await piped(text("a\n"), text("b\n", other), text("c\n"))
    assert lines == ["a", "── root · there", "b", "── root · here", "c"]


async def test_a_title_or_usage_in_mid_sentence_does_not_break_the_line():
    assert await piped(text("one "), oc.Title(ROOT, None, "Title"), spend(), text("two")) == ["one two"]


@pytest.mark.parametrize(
    ("usage", "said"),
    [
        (oc.Usage(10, 5), "15 tokens · cost unknown"),
        (oc.Usage(), "cost unknown"),
        (oc.Usage(10, 5, cost_usd=1.0), "15 tokens · at least $1.0000"),
    ],
)
async def test_an_unknown_cost_is_never_shown_as_zero(usage, said):
    assert await piped(oc.Result(ROOT, None, "aborted", usage=usage)) == [f"✗ aborted · {said}"]


async def test_a_huge_tool_output_takes_one_short_line():
    [line] = await piped(oc.ToolResult(ROOT, None, "1", "read", "x" * 10_000_000, False))
    assert len(line) < 140 and line.endswith("…")


@given(st.text(st.sampled_from("\x1b[2J]\x07\r\x08\x9b\u202e\ud83d\na ") | st.characters()))
def test_no_text_of_a_model_tool_or_server_can_drive_the_terminal(evil):
    scope = oc.Scope(evil, evil, None, evil)
    child = oc.Scope(evil + "child", evil, "call", evil)
    transcript = Transcript()
    lines = transcript.add(
        [
            oc.RunStarted(scope, None, evil, evil, {}),
            oc.ToolUse(scope, None, "1", evil, {evil: evil}),
            oc.ToolResult(scope, None, "1", evil, evil, True, calls=(oc.InnerCall(evil, {}, False),)),
            oc.TodoListUpdated(scope, None, (oc.Todo(evil, evil),)),
            oc.ApprovalRequested(scope, None, "1", evil, (evil,)),
            oc.UserInputRequest(scope, None, "2", (oc.Question("q", evil),)),
            oc.ErrorEvent(scope, None, evil, evil),
            *(start(child, evil, scope), text(evil, child), text(evil, scope)),
        ]
    )
    shown = "".join(map(str, [*lines, *transcript.status(), *transcript.end_lines()]))
    assert not {c for c in shown if unicodedata.category(c) in ("Cc", "Cs") or c == "\u202e"} - {"\t"}


@given(st.lists(st.text("ab \n\r", min_size=1)))
def test_the_lines_do_not_depend_on_how_the_text_was_cut(pieces):
    whole, cut = Transcript(), Transcript()
    expected = whole.add([text("".join(pieces))] if pieces else []) + whole.end_lines()
    assert cut.add(map(text, pieces)) + cut.end_lines() == expected


def test_nothing_is_kept_of_a_finished_turn():
    transcript = Transcript()
    transcript.add([start(LEFT, "Left"), text("a", LEFT), end(LEFT), oc.Result(ROOT, None, "completed")])
    transcript.add([oc.Title(ROOT, None, "Late"), spend()])
    assert (transcript.status(), transcript.progress()) == ([], None)


async def test_a_terminal_shows_open_lines_subagents_and_the_running_cost_until_the_result(terminal):
    sink = sinks.Console(terminal)
    await sink.write([start(LEFT, "Left"), text("busy", LEFT), spend(), spend(LEFT), text("[red]Half a")])
    *rows, spinner = terminal.rows()
    assert rows == ["├─ Left · general", "[red]Half a", "├─ [Left] busy"]
    assert spinner.endswith("2,100 tokens · $0.5000")

    await sink.write([text(" line."), end(LEFT), oc.Result(ROOT, None, "completed", usage=SPENT)])
    await sink.close()
    assert terminal.rows()[1:] == [
        "│  [Left] busy",
        "├─ ✓ Left completed · 1,050 tokens · $0.2500",
        "[red]Half a line.",
        "✓ completed · 1,050 tokens · $0.2500",
    ]
    assert not terminal.cursor_hidden


async def test_the_live_view_never_erases_a_finished_line(terminal, monkeypatch):
    monkeypatch.setattr("opencode_rx.sinks.console.screen.FRAME", 0.001)
    render = Segments.__rich_console__
    monkeypatch.setattr(Segments, "__rich_console__", lambda *given: time.sleep(0.002) or render(*given))
    sink = sinks.Console(terminal)
    for number in range(15):
        await sink.write([text(f"{number}")])
        await asyncio.sleep(0.01)
        await sink.write([text("\n")])
    await sink.close()
    assert terminal.rows() == [str(number) for number in range(15)]


async def test_a_long_line_wraps_inside_its_branch(terminal):
    sink = sinks.Console(terminal)
    await sink.write([start(LEFT, "Left"), text("word " * 12, LEFT)])
    await sink.close()
    assert terminal.rows()[1:] == ["│  [Left] " + " ".join(["word"] * 10), "│         word word"]


async def test_a_blocked_reader_does_not_stop_the_event_loop():
    resumed = threading.Event()

    class Pager(io.StringIO):
        def write(self, text):
            assert resumed.wait(30)
            return super().write(text)

    asyncio.get_running_loop().call_soon(resumed.set)
    await sinks.Console(pager := Pager()).write([text("line\n")])
    assert pager.getvalue().endswith("line\n")


async def test_a_turn_says_what_was_asked_how_long_it_took_and_what_it_changed():
    changes = oc.FileChange("a.py", "modified", 2, 1), oc.FileChange("b.py", None)
    assert await piped(
        oc.UserMessage(ROOT, None, "1", "Fix it\nnow", ("log.txt",)),
        oc.UserMessage(ROOT, None, "2", "The shell\nhas exited", synthetic=True),
        oc.ToolUse(ROOT, None, "call", "edit", {"file": "/project/a.py"}, "write", "a.py"),
        oc.ToolResult(ROOT, None, "call", "edit", "Done", False, duration_ms=1500),
        oc.Custom(ROOT, None, "slow_tool", {"ms": 1500}),
        oc.UnknownEvent(ROOT, None, "novel", {}),
        oc.Result(ROOT, None, "completed", usage=SPENT, duration_ms=61_000, changes=changes),
    ) == [
        "> Fix it",
        "  now",
        "  with log.txt",
        "> The shell has exited",
        "● edit a.py",
        "  ↳ edit: Done · 1.5 s",
        '◆ slow_tool {"ms": 1500}',
        "  ± a.py · modified · +2 -1",
        "  ± b.py",
        "✓ completed · 1,050 tokens · $0.2500 · 1 min 1 s",
    ]


def printed_so_far(output):
    return oc.ToolOutput(ROOT, None, "call", "bash", output)


async def test_a_terminal_shows_the_end_of_a_commands_output_while_it_runs(terminal):
    sink = sinks.Console(terminal)
    await sink.write([text("Testing\n"), printed_so_far("".join(f"test {n}\n" for n in range(9)))])
    assert terminal.rows()[1:5] == [f"  … test {n}" for n in range(5, 9)]
    await sink.write([oc.ToolResult(ROOT, None, "call", "bash", "passed", False)])
    await sink.close()
    assert terminal.rows() == ["Testing", "  ↳ bash: passed"]


async def test_a_pipe_gets_the_latest_line_of_a_command_that_goes_on(monkeypatch):
    monkeypatch.setattr("opencode_rx.sinks.console.REPORT_EVERY", 0.001)
    sink = sinks.Console(file := io.StringIO())
    for output, line in [("one\ntwo\n", "two"), ("one\ntwo\n\x1b[31mthree", "␛[31mthree")]:
        await sink.write([printed_so_far(output)])
        await until(lambda line=line: line in file.getvalue())
    await sink.close()
    assert file.getvalue().splitlines()[1:] == ["  … two", "  … ␛[31mthree"]
