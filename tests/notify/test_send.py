"""Each way of sending, with the real Apprise."""

import asyncio
import re
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.model.alerts import Alert, Severity
from latmond.notify.link import page_url
from latmond.notify.message import Message, inert
from latmond.notify.receiver import DeliveryError, checked_url, ntfy_topic
from latmond.notify.send import redacted, send
from tests.support.receivers import TOKEN, Receiver

NAME = "@everyone <!channel> <b>**x**</b> [a](http://b) `c`\r\nX-Tags: y"
ALERT = Alert(
    "LatmondSaturated", Severity.CRITICAL, "speed", 0, f"{NAME} is busy.", "low_clock", NAME, "Stop it."
)
MESSAGE = Message.about(ALERT, "box", "http://box:19743/", 0)


def failure(url):
    with pytest.raises(DeliveryError) as raised:
        asyncio.run(send(url, MESSAGE, 0))
    assert TOKEN not in str(raised.value)
    return raised.value


@pytest.mark.parametrize("scheme", ["ntfy", "json"])
def test_a_message_stands_alone_and_names_stay_text(receiver, scheme):
    asyncio.run(send(receiver.url(scheme), MESSAGE, 0))
    [body] = receiver.taken
    assert body["title"].startswith("box: The host is slow")
    summary, since, cause, culprit, advice, link = body["message"].splitlines()
    assert (cause, advice, link) == ("Cause: low clock", "What to do: Stop it.", "http://box:19743/")
    assert since.startswith("It began on")
    assert "everyone" in summary
    assert not re.search(r"[@<>*`\[]|://", summary + culprit)
    assert "X-Tags" not in receiver.requests[0].headers


@given(st.text(alphabet="a_ @<>&*~|#\\`[]():/!"))
def test_no_markup_is_left(text):
    assert not re.search(r"[@<>&*~|#\\`\[\]]|://|(?<!a)_|_(?!a)", inert(text))


def test_an_ordinary_name_is_unchanged():
    assert inert(name := "hf.co/qwen3:8b-q4_K_M (gpu)") == name


@pytest.mark.parametrize(("scheme", "query"), [("http", ""), ("ntfy", ""), ("json", "?redirect=yes")])
def test_no_redirect_is_followed(receiver, scheme, query):
    with Receiver() as other:
        receiver.status, receiver.headers = 307, {"Location": other.url(), "Retry-After": "7"}
        error = failure(receiver.url(scheme) + query)
    assert ("HTTP 307" in str(error), error.retry_after, other.requests) == (True, 7, [])


@pytest.mark.parametrize(("scheme", "why"), [("http", "Connection refused"), ("json", "onnection error")])
def test_a_receiver_that_is_gone(scheme, why):
    with Receiver() as gone:
        pass
    assert why in str(failure(gone.url(scheme)))


def test_other_failures_are_named(receiver):
    assert "TLS" in str(failure(receiver.url("https")))
    assert "does not know this scheme" in str(failure(receiver.url("nosuch")))


def test_apprise_s_words_lose_every_part_of_the_url():
    said = redacted("Login as Joe failed with pass word at botABCD:9", "mailto://joe:pass%20word@abcd:9")
    assert said == "Login as … failed with … … at bot…"


@pytest.mark.parametrize(
    ("url", "server", "authorization"),
    [
        ("ntfy://Top_ic", "https://ntfy.sh/", None),
        ("ntfy://ntfy.sh/Top_ic", "https://ntfy.sh/", None),
        ("ntfy://me:p%40ss@box:81/Top_ic/", "http://box:81/", "Basic bWU6cEBzcw=="),
        ("ntfys://tk_1@box/Top_ic", "https://box/", "Bearer tk_1"),
        ("ntfys://box/Top_ic?token=tk_1", "https://box/", "Bearer tk_1"),
    ],
)
def test_ntfy_s_forms(url, server, authorization):
    found = ntfy_topic(url)
    assert (found.server, found.topic, found.headers.get("Authorization")) == (
        server,
        "Top_ic",
        authorization,
    )


@pytest.mark.parametrize(
    "form",
    ["{}", "http://", "http://a:{}/", "http://[{}", "ntfy://a.lan", "ntfy://a:{}@b", "ntfy://a?token=%0A{}"],
)
def test_a_bad_url_is_refused_unquoted(form):
    with pytest.raises(ValueError, match=r"expected|not valid") as raised:
        checked_url(form.format(TOKEN))
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    ("listening", "external", "link"),
    [
        ("http://127.0.0.1:1", None, None),
        ("http://[::1]:1", None, None),
        ("http://127.0.0.1:1", "https://proxy/box/", "https://proxy/box/"),
        ("https://10.0.0.5:1", None, "https://10.0.0.5:1/"),
        ("http://[::]:1", None, f"http://{socket.gethostname()}:1/"),
    ],
)
def test_a_link_only_where_the_page_can_be_reached(listening, external, link):
    assert page_url(listening, external) == link
