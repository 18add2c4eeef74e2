import pytest

from opencode_rx.protocol.tool_kinds import kind_of, target_of


@pytest.mark.parametrize(
    ("name", "input", "kind", "target"),
    [
        ("bash", {"command": "ls"}, "shell", "ls"),
        ("shell", {"command": 3}, "shell", None),
        ("read", {"filePath": "a"}, "read", "a"),
        ("grep", {"pattern": "x"}, "read", "x"),
        ("edit", {"path": "a"}, "write", "a"),
        ("apply_patch", {"patchText": "*** Begin Patch\n*** Update File: a b\n"}, "write", "a b"),
        ("webfetch", {"url": "http://a"}, "web", "http://a"),
        ("task", {"subagent_type": "general"}, "delegation", "general"),
        ("subagent", {"agent": "general"}, "delegation", "general"),
        ("skill", {"id": "tea"}, "skill", "tea"),
        ("app_find", {"command": "ls"}, "mcp", None),
        ("execute", {}, "other", None),
    ],
)
def test_a_call_has_a_kind_and_a_target(name, input, kind, target):
    assert (kind_of(name), target_of(kind_of(name), input)) == (kind, target)
