import re
from pathlib import Path

import pytest
from attrs import fields_dict

from opencode_rx import File, LocalMcp, OptionError, Prices, RemoteMcp, Rule, Skill
from opencode_rx.client.inputs.skills import install
from opencode_rx.client.launch_options import LaunchOptions, Settings
from opencode_rx.client.options import Options, RunOptions


@pytest.mark.parametrize(("typed", "checked"), [(RunOptions, Options), (LaunchOptions, Settings)])
def test_every_option_is_typed_and_in_the_table(typed, checked):
    table = re.findall(r"^\|.*?\|", (Path(__file__).parents[2] / "docs/options.md").read_text(), re.MULTILINE)
    assert typed.__annotations__.keys() == fields_dict(checked).keys()
    assert fields_dict(checked).keys() <= set(re.findall(r"`(\w+)`", "".join(table)))


def test_none_is_the_same_as_leaving_an_option_out():
    assert Options.of(**dict.fromkeys(RunOptions.__annotations__)) == Options()


def test_permissions_are_a_mapping_or_a_list_in_the_order_given():
    mapped = Options.of(permissions={"shell": {"*": "ask", "ls": "allow"}, "app_*": "deny"})
    listed = [Rule("shell", "ask"), Rule("shell", "allow", "ls"), Rule("app_*", "deny")]
    assert mapped == Options.of(permissions=listed)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"modle": "a/b"}, "Did you mean model"),
        ({"temperature": 0}, "Give it to `launch`"),
        ({"model": ""}, "model must be some text"),
        ({"provider": "a"}, "needs a model"),
        ({"timeout": 0}, "timeout must be a number above 0"),
        ({"idle_timeout": float("nan")}, "idle_timeout"),
        ({"max_steps": 1.5}, "whole number"),
        ({"max_tokens": True}, "whole number"),
        ({"read_only": "false"}, "True or False"),
        ({"read_only": True, "tools": ["shell"]}, "cannot have shell"),
        ({"tools": "read"}, "list of names"),
        ({"tools": ["grep"]}, "Did you mean 'read'"),
        ({"permissions": {"bash": "deny"}}, "Did you mean 'shell'"),
        ({"permissions": {"shel": "deny"}}, "Did you mean 'shell'"),
        ({"permissions": {"shell": "always"}}, "allow, ask or deny"),
        ({"permissions": {"shell": {"": "deny"}}}, "pattern"),
        ({"permissions": "deny"}, "list of Rule"),
        ({"files": "a.png"}, "list of paths"),
        ({"files": {"a.txt": b"content"}}, "list of paths"),
        ({"files": [3]}, "not int"),
        ({"context": [None]}, "text"),
        ({"mcp": {"a": {"url": "http://127.0.0.1"}}}, "LocalMcp or a RemoteMcp"),
        ({"mcp": {"a/b": LocalMcp(["x"])}}, "only letters"),
        ({"price": {}}, "a function"),
    ],
)
def test_a_bad_run_option_is_refused_with_the_cause(given, said):
    with pytest.raises(OptionError, match=said):
        Options.of(**given)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Settings(api_key="SECRET"),
        lambda: Settings(api_key="SECRET", model="short-name"),
        lambda: Settings(api_key="SECRET\nSECRET", provider="a"),
        lambda: Settings(base_url="SECRET", provider="a"),
        lambda: Settings(temperature=3),
        lambda: Settings(top_p=-1),
        lambda: Settings(skills=["name"]),
        lambda: LocalMcp("server --token SECRET"),
        lambda: LocalMcp(["server"], {"SECRET": 1}),
        lambda: RemoteMcp("ftp://SECRET"),
        lambda: RemoteMcp("http://127.0.0.1", {"Authorization": "SECRET\r\nHost: x"}),
        lambda: Skill("", "d", ""),
        lambda: Skill("a" * 65, "d", ""),
        lambda: Skill("Upper", "d", ""),
        lambda: Skill("a--b", "d", ""),
        lambda: Skill("a\n", "d", ""),
        lambda: Skill("../a", "d", ""),
        lambda: Skill("a", "", ""),
        lambda: Skill("a", "d" * 1025, ""),
        lambda: Skill("a", "d", "", {"../x": ""}),
        lambda: Skill("a", "d", "", {"/x": ""}),
        lambda: Skill("a", "d", "", {"SKILL.md": ""}),
        lambda: Skill("a", "d", b"bytes"),
        lambda: Skill("a", "d", "", ["a.txt"]),
        lambda: Skill("a", "d", "", {1: ""}),
        lambda: File(b"", name=1),
        lambda: Prices([1, 2]),
    ],
)
def test_a_bad_value_is_refused_and_no_secret_is_quoted(make):
    with pytest.raises(OptionError) as caught:
        make()
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    "files", [{"a": "", "a/b": ""}, {"a": "", "./a": ""}, {"SKILL.md/a": ""}, {"a\0": ""}, {"a": "\ud83c"}]
)
def test_a_skills_file_that_cannot_be_written_as_given_is_named(files, tmp_path):
    with pytest.raises(OptionError, match=r"Cannot write .* of the skill tea"):
        install([Skill("tea", "d", "", files)], tmp_path)


def test_a_skill_may_have_the_longest_name_and_description():
    assert Skill("a" * 64, "d" * 1024, "").name == "a" * 64


def test_no_repr_shows_a_secret():
    remote = RemoteMcp("http://127.0.0.1/?k=SECRET", {"Authorization": "SECRET"})
    options = Options.of(
        mcp={"a": remote, "b": LocalMcp(["x", "SECRET"], {"K": "SECRET"})},
        files=[File("http://127.0.0.1/a?sig=SECRET")],
    )
    settings = Settings(provider="a", api_key="SECRET", base_url="http://me:SECRET@127.0.0.1")
    assert "SECRET" not in repr((options, settings))


def test_two_skills_cannot_have_one_name():
    with pytest.raises(OptionError, match="Two skills are named tea"):
        Settings(skills=[Skill("tea", "green", ""), Skill("tea", "black", "")])
