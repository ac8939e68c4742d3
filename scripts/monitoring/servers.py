"""The dashboard for LLM servers, which shows the owner's real requests."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from latmond.model.verdicts import Cause
from scripts.monitoring.panels import (
    SERVERS_UID,
    STATES,
    Panel,
    board,
    chart,
    named,
    stat,
    state_code,
    timeline,
    words,
)

Lines = list[list[Panel]]
_MODEL = "{{server}} {{model}}"
_VERDICT = state_code("latmond_llm_verdict", "instance, server")


def _chart(title: str, about: str, unit: str, lines: dict[str, str], dashed: str = "") -> Panel:
    return chart(title, about, unit, lines, dashed=dashed).no_value("no requests seen")


def _increase(counter: str) -> str:
    return f"increase(latmond_llm_{counter}_total[$__rate_interval])"


def _cause_code() -> str:
    """Each server's cause as one number, which is 0 without one."""
    codes = " or ".join(
        f'latmond_saturation_cause{{canary=~".+-requests", cause="{cause}"}} * {code}'
        for code, cause in enumerate(Cause, 1)
    )
    by_canary = f"max by (instance, canary) ({codes})"
    servers = f'label_replace({by_canary}, "server", "$1", "canary", "(.+)-requests")'
    return f"{servers} and on (instance, server) latmond_llm_verdict"


def _answers() -> Lines:
    why = "latmond_host_diagnosis_info"
    about = "Each server's verdict on its real requests. Slower in a deep conversation is healthy."
    slow = stat("Are requests slow?", about, _VERDICT, empty="no requests to judge", legend="{{server}}")
    causes = named(("none", "green"), *((cause.replace("_", " "), "red") for cause in Cause))
    return [
        [slow.mappings(STATES), words("Why?", "The cause of the host's worst trouble.", why, "cause", "-")],
        [words("What to do", "latmond's advice for this cause.", why, "advice", "-").height(3)],
        [
            timeline(
                "Verdict", "There is none while a server has no traffic.", "{{server}}", _VERDICT, STATES
            ),
            timeline("Cause", "Why each server's requests were slow.", "{{server}}", _cause_code(), causes),
        ],
    ]


def _replies() -> Lines:
    decode, usual = (f"latmond_llm_request_{part}_tokens_per_second" for part in ("decode", "usual"))
    speed = {_MODEL: decode, f"{_MODEL} usual": usual}
    depth = {_MODEL: "latmond_llm_request_depth_tokens"}
    slowdown = {_MODEL: f"{usual} / {decode}"}
    return [
        [
            _chart(
                "Decode", "Tokens a second, and what is usual at the same depth.", "short", speed, "usual"
            ),
            _chart("Depth", "Tokens in the conversation. Every model slows as it grows.", "short", depth),
            _chart("Slowdown", "Time for each token, over the usual time. 1 is usual.", "none", slowdown),
        ]
    ]


def _prompts() -> Lines:
    def gauge(title: str, about: str, unit: str, name: str) -> Panel:
        return _chart(title, about, unit, {_MODEL: f"latmond_llm_request_{name}"})

    return [
        [
            gauge("Time to first token", "Queueing and reading the prompt.", "s", "first_token_seconds"),
            gauge("Cache share", "Prompt tokens that were not read again.", "percentunit", "cache_ratio"),
            gauge("Prefill", "Uncached prompt tokens a second.", "short", "prefill_tokens_per_second"),
        ]
    ]


def _activity() -> Lines:
    finished = {_MODEL: "60 * rate(latmond_llm_finished_requests_total[$__rate_interval])"}
    queue = {f"{{{{server}}}} {part}": f"latmond_llm_requests_{part}" for part in ("running", "waiting")}
    ends = {f"{{{{server}}}} {part}": _increase(part) for part in ("crashes", "restarts")}
    loads = {_MODEL: _increase("model_loads")}
    return [
        [
            _chart("Requests", "Finished in a minute.", "short", finished),
            _chart("Queue", "Requests at each look.", "short", queue),
            _chart("Model loads", "A model that loads for each request is slow to answer.", "short", loads),
            _chart("Crashes and restarts", "A crash of a model's runner counts too.", "short", ends),
        ]
    ]


_ROWS = {"Now": _answers, "Writing replies": _replies, "Reading prompts": _prompts, "Activity": _activity}


def servers_dashboard() -> Dashboard:
    rows = {heading: row() for heading, row in _ROWS.items()}
    about = "Are real requests slower than usual, and why?"
    return board(SERVERS_UID, "latmond / LLM servers", about, rows, every_host=False)
