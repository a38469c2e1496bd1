import pytest

from mastrad.api.agents import RunParams
from mastrad.core.convert import Invalid, parse
from mastrad.core.errors import describe
from mastrad.core.secrets import is_secret_name


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"agent": None}, "agent: expected a string, got null"),
        ({"stream": "false"}, "stream: expected true or false, got str"),
        ({"input": {"content": "x"}}, "input: expected a list"),
        ({"input": ["x"]}, "input.0: expected a map"),
        ({"input": [{"content": "x", "role": "tool"}]}, "one of: user, assistant, system"),
        ({"input": [{"content": [{"type": "image"}]}]}, "needs `url`"),
        ({"imput": "x"}, "imput: unknown key. Did you mean 'input'?"),
        ({"run_id": "x" * 257}, "1 to 256 characters"),
        ({"context": nested(70)}, "more than 64 levels"),
        ({"context": {"a": object()}}, "expected JSON data"),
        ({"options": {"max_steps": True}}, "options.max_steps: expected an integer"),
        ({"options": {"max_steps": 0}}, "max_steps must be a number greater than 0"),
        ({"options": {"timeout": float("nan")}}, "finite number"),
        ({"options": {"maxSteps": 1}}, "Did you mean 'max_steps'?"),
        ({"options": {"output_schema": {"type": "thing"}}}, "not a valid JSON Schema"),
        ({"options": {"output_schema": "object"}}, "a JSON Schema or a class"),
    ],
)
def test_nothing_is_coerced_and_the_fault_is_named(change, said):
    with pytest.raises(Invalid) as caught:
        parse(RunParams, {"agent": "a", "input": "x"} | change)
    assert said in caught.value.message


def test_a_schema_never_fetches_a_reference(provider):
    options = {"output_schema": {"$ref": f"{provider.origin}/schema.json"}}
    with pytest.raises(Invalid, match="not a valid JSON Schema"):
        parse(RunParams, {"agent": "a", "input": "x", "options": options})
    assert provider.connections == []


def test_descriptions_hide_keys_and_groups(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789")
    group = ExceptionGroup("", [ValueError("bad sk-0123456789"), KeyError()])
    assert describe(group) == "ValueError: bad [SOME_API_KEY]; KeyError"


def test_names_that_are_secrets_and_names_that_only_look_it():
    assert all(
        map(is_secret_name, ["apiKey", "APIKEY", "HF_TOKEN", "DB_PASS", "connection_string"])
    )
    assert not any(map(is_secret_name, ["KEYBOARD", "TOKENIZERS_PARALLELISM", "compass", "url"]))
