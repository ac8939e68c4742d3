import asyncio

import pytest

from latmond.core.errors import InputError
from latmond.core.web import capped, joined, split_login


@pytest.mark.parametrize(
    ("url", "shown", "login"),
    [
        (" http://host:9090/a ", "http://host:9090/a", None),
        ("", "", None),
        ("me:secret@host:1", "host:1", "me:secret"),
        ("me@host", "host", "me:"),
        ("https://me@work:p@ss@[::1]:1/a", "https://[::1]:1/a", "me@work:p@ss"),
        ("http://me:a/b?c#d@host/a", "http://host/a", "me:a/b?c#d"),
        ("http://me:12%2Fa%40@host/a%40b", "http://host/a%40b", "me:12/a@"),
    ],
)
def test_a_login_is_taken_out_of_the_url(url, shown, login):
    assert split_login(url) == (shown, login)


@pytest.mark.parametrize(
    "url",
    [
        "http://me:12/secret@host",
        "http://me:secret@host/a@b",
        "me:a@secret/b@host",
        "http://host/a@b",
        "http://[::1]:1/a@b",
    ],
)
def test_an_at_sign_that_reads_two_ways_is_refused(url):
    with pytest.raises(InputError, match="%40") as refusal:
        split_login(url)
    assert "secret" not in str(refusal.value)


def test_a_reply_may_be_as_large_as_its_limit():
    async def pieces():
        yield b"ab"
        yield b"c"

    assert asyncio.run(joined(capped(pieces(), 3, InputError("large")))) == b"abc"
    with pytest.raises(InputError, match="large"):
        asyncio.run(joined(capped(pieces(), 2, InputError("large"))))
