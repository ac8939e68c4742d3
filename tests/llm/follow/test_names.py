"""How a followed log's records get their model's name and flags. All lines are synthetic."""

import os

from latmond.llm.discovery import Server
from latmond.llm.follow.complete import completed
from latmond.llm.follow.follower import Follower
from latmond.llm.follow.manifests import owners_name
from latmond.llm.follow.unnamed import UnnamedRequests
from latmond.model.llm import LlmState, LoadedModel, ServerStatus
from latmond.model.requests import ModelLoad, Request, Software
from tests.llm.logs.test_log_parser import LOAD, ollama_load, turn


def listing(*names, kind="LM Studio"):
    return ServerStatus(kind, LlmState.LOADED, "b7", tuple(map(LoadedModel, names)))


def test_a_name_and_flags_come_from_the_command_line_without_any_path():
    command = "llama-server -m /home/me/qwen.gguf -t 8 --flash-attn=on -ctk /home/me"
    [done] = completed((Request(),), Server("llama-server", 0, 1, tuple(command.split())), listing("other"))
    assert (done.model, done.software) == ("qwen", Software("b7", "threads=8 flash_attn=on"))


def test_a_poll_names_only_what_can_be_no_other_models():
    def names(records, *listed, **more):
        return [each.model for each in completed(records, None, listing(*listed, kind="Ollama"), **more)]

    assert names((Request(), ModelLoad("b"), Request()), "a") == ["", "b", "a"]
    assert names((Request(),), "a", "b") == names((Request(),), "a", backlog=True) == [""]


def test_ollamas_model_gets_its_owners_name(tmp_path):
    for name, digest in [("qwen3/8b", "a"), ("qwen3/8b-long", "a"), ("x/1b", "b")]:
        (path := tmp_path / "manifests/registry.ollama.ai/library" / name).parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(f'{{"layers": [{{"digest": "sha256:{digest * 64}"}}]}}')
    os.mkfifo(path.with_name("pipe"))
    first, *rest = ollama_load("a" * 64)
    lines = [first.replace("/home/secret", f"{tmp_path}/blobs"), "print_info: general.name = Qwen3", *rest]
    (log := tmp_path / "log").write_text("\n".join([*lines, ""]))
    follower = Follower(str(log))
    assert [each.model for each in follower.read(0).backlog if isinstance(each, ModelLoad)] == ["qwen3:8b"]
    follower.close()
    assert (
        owners_name(f"{tmp_path}/blobs/sha256-{'c' * 64}")
        == owners_name("/\0/blobs/sha256-" + "a" * 64)
        == ""
    )


def test_lm_studio_is_followed_from_day_to_day_and_only_polls_name_its_models(tmp_path):
    follower, unnamed = Follower(str(tmp_path)), UnnamedRequests()
    follower.read(0)
    assert "no log in this folder" in follower.reader.error
    unnamed.on_polled(listing("qwen/a"))
    found = []
    days = [("06-29", ["a"]), ("06-30", ["a"]), ("07-01", ["b"]), ("07-02", ["a", "b"])]
    for at, (day, listed) in enumerate(days, 1):
        (path := tmp_path / f"2026-{day[:2]}/2026-{day}.1.log").parent.mkdir(exist_ok=True)
        path.write_text("".join(f"[2026-{day} 10:00:00][DEBUG] {line}\n" for line in LOAD + turn()))
        os.utime(path, (at, at))
        unnamed.hold(follower.read(at).new)
        found += unnamed.on_polled(listing(*listed))
    follower.close()
    assert [(each.model, each.any_model) for each in found] == [("a", False)] * 2 + [("", True)] * 2
    assert {(each.software, each.decode_tokens_per_second) for each in found} == {(Software(), 50)}
