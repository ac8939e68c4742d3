"""Synthetic LLM servers on loopback, with replies built from each one's documentation."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def event(**fields):
    return b"data: " + json.dumps(fields).encode() + b"\n\n"


def delta(text, key="content", finish=None):
    return event(choices=[{"index": 0, "delta": {key: text}, "finish_reason": finish}])


def tokens(count=8, seconds=0.0, **last):
    """A reply for `Fake.routes`: a number in it is a pause."""
    body = [part for n in range(count) for part in (seconds, delta(f"{n % 100:02}"))]
    return [*body, delta("", finish="length"), event(choices=[], **last), b"data: [DONE]\n\n"]


class Fake(BaseHTTPRequestHandler):
    """A route gives JSON, a list of pieces to stream, or (status, reply); or a function that gives those."""

    def version_string(self):
        return self.server.software

    def log_message(self, *_):
        pass

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        self.server.asked.append((self.command, self.path, json.loads(body or "null"), dict(self.headers)))
        reply = self.server.routes.get(path, (404, {"error": "not found"}))
        reply = reply() if callable(reply) else reply
        status, reply = reply if isinstance(reply, tuple) else (200, reply)
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            for piece in [json.dumps(reply).encode()] if isinstance(reply, dict) else reply:
                self.wfile.write(piece) if isinstance(piece, bytes) else time.sleep(piece)

    do_POST = do_GET  # noqa: N815


@contextmanager
def serving(routes, software="synthetic"):
    with ThreadingHTTPServer(("127.0.0.1", 0), Fake) as server:
        server.routes, server.software, server.asked, server.block_on_close = (
            dict(routes),
            software,
            [],
            False,
        )
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.posts = lambda: [body for _, path, body, _ in server.asked if body and path != "/api/show"]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


CHAT = {"/v1/chat/completions": tokens(), "/api/v1/chat/completions": tokens()}
GENERATED = [
    b'{"response": "1", "done": false}\n{"response": "2", "done": false}\n',
    b'{"response": "", "done": true, "eval_count": 2, "eval_duration": 50000000}\n',
]


def llama_server(sleeping=False, busy=(False, False), **metrics):
    return CHAT | {
        "/props": {"default_generation_settings": {}, "is_sleeping": sleeping, "build_info": "b9000"},
        "/v1/models": {"data": [{"id": "m", "owned_by": "llamacpp", "meta": {"size": 4e9}}]},
        "/slots": [json.dumps([{"is_processing": each} for each in busy]).encode()],
        "/metrics": [f"llamacpp:{name} {value}\n".encode() for name, value in metrics.items()],
    }


def ollama(expires="2033-01-01T00:05:00.123456789+01:00", context=4096, loaded=True):
    model = {
        "name": "m:latest",
        "size": 8e9,
        "size_vram": 6e9,
        "expires_at": expires,
        "context_length": context,
    }
    return {
        "/api/version": {"version": "0.24.0"},
        "/api/ps": {"models": [model] * loaded},
        "/api/show": {"model_info": {"general.architecture": "llama", "llama.context_length": 8192}},
        "/api/generate": GENERATED,
    }


def others(loaded):
    """Each kind's routes, with the model `m` loaded or not."""
    state = ("unloaded", "loaded")[loaded]
    return {
        "llama-server": CHAT
        | {"/props": {"role": "router"}, "/models": {"data": [{"id": "m", "status": {"value": state}}]}},
        "llama-swap": CHAT | {"/running": {"running": [{"model": "m", "state": "ready", "ttl": 0}] * loaded}},
        "LM Studio": CHAT
        | {
            "/api/v1/models": {
                "models": [{"key": "m", "type": "llm", "loaded_instances": [{"id": "m"}] * loaded}]
            }
        },
        "Lemonade": CHAT
        | ollama()
        | {
            "/api/v1/health": {
                "all_models_loaded": [{"model_name": "m", "type": "llm", "device": "npu"}] * loaded
            }
        },
        "FastFlowLM": CHAT
        | {
            "/api/npu/status": {"active_requests": 0},
            "/api/ps": {"models": [{"name": "m" if loaded else "model-faker"}]},
        },
        "Ollama": ollama(loaded=loaded),
        "oMLX": CHAT | {"/api/status": {"loaded_models": ["m"] * loaded, "waiting_requests": 0}},
        "KoboldCpp": llama_server()
        | {
            "/api/extra/version": {"result": "KoboldCpp", "version": "1.100"},
            "/v1/models": {"data": [{"id": "m" if loaded else "inactive"}]},
        },
    }
