import json
import os
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.core.errors import InputError
from latmond.core.files import ABSENT, credential_name, parse_toml, read_secret

NBSP = "\xa0"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["", "\n", "\r\n", "\r", "\n  \n"])
def test_a_secret_is_the_same_however_it_was_saved(tmp_path, encoding, end):
    (tmp_path / "key").write_bytes(f"sé{NBSP}cret{end}".encode(encoding))
    assert read_secret(tmp_path / "key", "key") == f"sé{NBSP}cret"


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_no_break_spaces_are_layout_outside_a_string_and_kept_inside(quote):
    text = f"# it's \"\n a = [{quote}x # y{quote}, {quote}{quote}] # '''\nb = 1".replace(" ", NBSP)
    assert parse_toml(text) == {"a": [f"x{NBSP}#{NBSP}y", ""], "b": 1}


@given(st.lists(st.text(f"a#'\"\\\n {NBSP}")))
def test_no_string_is_altered(values):
    written = [json.dumps(value, ensure_ascii=False) for value in values]
    written += [f'""{each}""' for each in written]
    assert parse_toml(f"a{NBSP}= [{f',{NBSP}'.join(written)}]") == tomllib.loads(f"a = [{','.join(written)}]")


def test_a_credential_stands_in_only_for_a_file_that_cannot_be_read(tmp_path, monkeypatch):
    monkeypatch.setitem(os.environ, "CREDENTIALS_DIRECTORY", str(tmp_path))
    copy = tmp_path / credential_name(key := tmp_path / "hidden/key")
    copy.write_bytes(ABSENT)
    with pytest.raises(InputError, match="hidden/key: No such file"):
        read_secret(key, "key")
    copy.write_text("copied")
    assert read_secret(key, "key") == "copied"
    key.parent.mkdir()
    key.write_text("current")
    assert read_secret(key, "key") == "current"
