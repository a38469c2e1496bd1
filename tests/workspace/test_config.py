from typing import Literal

import pydantic
import pytest

from mastrad import SandboxProvider
from mastrad.workspace import config


class Login(pydantic.BaseModel):
    kind: Literal["login"]
    phrase: pydantic.SecretStr
    port: int = 22


class Guest(pydantic.BaseModel):
    kind: Literal["guest"]
    port: int = 80


class Hop(pydantic.BaseModel):
    code: pydantic.SecretStr | None = None
    next: Hop | None = None


class Settings(pydantic.BaseModel):
    main: Login | None = None
    either: Guest | Login | None = None
    several: list[Login] = []
    named: dict[str, Login] = {}
    pair: tuple[int, Login] | None = None
    hop: Hop | None = None
    workers: int | None = None


PROVIDER = SandboxProvider(
    id="p", name="P", config_schema=Settings.model_json_schema(), create_sandbox=print
)
SHAPES = {
    "main": lambda login: login,
    "either": lambda login: login,
    "several": lambda login: [login],
    "named": lambda login: {"a": login},
    "pair": lambda login: [1, login],
}


@pytest.mark.parametrize("field", SHAPES)
def test_secrets_and_defaults_are_found_behind_references_unions_and_lists(field, monkeypatch):
    def given(phrase, **more):
        return {field: SHAPES[field]({"kind": "login", "phrase": phrase, **more})}

    assert [keys[-1] for keys in config.literal_secrets(PROVIDER, given("open up"))] == ["phrase"]
    assert config.masked(PROVIDER, given("open up")) == given(config.MASK)

    monkeypatch.setenv("PHRASE", "123")
    referring = given({"env": "PHRASE"})
    assert not config.literal_secrets(PROVIDER, referring)
    assert not list(config.faults(PROVIDER, referring))
    assert config.resolve(PROVIDER, referring)[field] == given("123", port=22)[field]
    assert list(config.faults(PROVIDER, given({"env": "PHRASE"}, port="no")))


def test_a_union_takes_the_defaults_of_the_member_that_is_meant():
    assert config.resolve(PROVIDER, {"either": {"kind": "guest"}})["either"]["port"] == 80


def test_a_schema_that_holds_itself_is_followed_and_null_is_no_secret():
    given = {"hop": {"code": None, "next": {"next": {"code": "open up"}}}}
    assert config.literal_secrets(PROVIDER, given) == [("hop", "next", "next", "code")]


def test_a_variable_gives_a_number_where_the_schema_allows_no_text(monkeypatch):
    monkeypatch.setenv("WORKERS", "3")
    assert config.resolve(PROVIDER, {"workers": {"env": "WORKERS"}})["workers"] == 3
