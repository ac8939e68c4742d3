"""Asks a Prometheus for a range of time."""

import math

import aiohttp

from latmond.core.errors import InputError
from latmond.core.text import describe
from latmond.core.units import format_duration, format_size
from latmond.core.web import split_login
from latmond.workbench.analyze.series.read import MAX_JSON_BYTES
from latmond.workbench.http import TooLargeError, get

DEADLINE_SECONDS = 30.0
MAX_STEPS = 11_000  # Prometheus's own limit
USUAL_STEP = 15.0  # A step below the scrape interval repeats samples, which hides their scatter.

_PATH = "/api/v1/query_range"


def query_range(url: str, query: str, end: float, since: float, step: float | None) -> bytes:
    """The reply, as JSON. `end` is a Unix time; `since` and `step` are seconds."""
    step = step or max(USUAL_STEP, math.ceil(since / MAX_STEPS))
    if since / step > MAX_STEPS:
        raise InputError(f"Prometheus gives at most {MAX_STEPS:,} steps; raise --step or shorten --since")
    url, login = split_login(url)
    base = url.rstrip("/").removesuffix(_PATH).removesuffix("/graph")
    span = {"query": query, "start": f"{end - since:.3f}", "end": f"{end:.3f}", "step": f"{step:.3f}"}
    url = (base if "://" in base else f"http://{base}") + _PATH
    try:
        code, body = get(url, login, DEADLINE_SECONDS, MAX_JSON_BYTES, span)
    except TooLargeError:
        raise InputError(f"sent more than {format_size(MAX_JSON_BYTES)}; narrow --query or --since") from None
    except TimeoutError:
        raise InputError(f"gave no whole answer within {format_duration(DEADLINE_SECONDS)}") from None
    except aiohttp.ClientConnectorError as error:
        raise InputError(f"cannot connect: {describe(error.os_error)}") from error
    except (ValueError, aiohttp.NonHttpUrlClientError) as error:
        raise InputError("expected a URL such as http://127.0.0.1:9090") from error
    except aiohttp.ClientError as error:
        raise InputError("gave no proper HTTP reply; is that Prometheus?") from error
    # Prometheus explains a bad query in JSON, under a status of 400 or more.
    if body.lstrip().startswith(b"{") and (code == 200 or b'"errorType"' in body):
        return body
    if code in (401, 403):
        fix = "the login is refused" if login else "a login goes in the URL, as USER:PASSWORD@HOST"
        raise InputError(f"answered with HTTP {code}; {fix}")
    raise InputError(f"answered {_PATH} with HTTP {code} and no result; is that Prometheus?")
