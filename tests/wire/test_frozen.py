import dataclasses

import pytest

from codeact_cli.wire.frozen import Frozen


class Login(Frozen):
    name: str
    key: str = dataclasses.field(default="", repr=False)


class Other(Login):
    pass


def test_it_behaves_as_a_frozen_dataclass():
    login = Login("ann", "made-up")
    assert {login, Login(key="made-up", name="ann")} == {login}
    assert login not in (Other("ann", "made-up"), dataclasses.replace(login, key=""))
    assert repr(login) == "Login(name='ann')"
    with pytest.raises(dataclasses.FrozenInstanceError):
        login.name = "bob"
