"""oMLX, which serves MLX models on a Mac."""

from latmond.llm.fields import number, text
from latmond.llm.kind import Json, ServerKind, chats_by_name
from latmond.model.devices import DeviceKind
from latmond.model.llm import LlmState, LoadedModel, ServerStatus


class Omlx(ServerKind):
    name, path = "oMLX", "/api/status"
    programs, ports = ("omlx*",), (8000,)
    processes = programs
    probe_cost = "could push one of your prompts out of its cache, and put off unloading the model"

    @staticmethod
    def recognises(reply: Json) -> bool:
        return isinstance(reply.get("loaded_models"), list) and "waiting_requests" in reply

    async def status(self, reply: Json) -> ServerStatus:
        waiting = number(reply, "waiting_requests")
        names = [name for name in reply["loaded_models"] if isinstance(name, str)]
        return self.loaded(
            [
                LoadedModel(name, device=DeviceKind.GPU, chats=chats_by_name(name), full=bool(waiting))
                for name in names
            ],
            LlmState.LOADING if number(reply, "models_loading") else LlmState.UNLOADED,
            version=text(reply, "version"),
            running=number(reply, "active_requests"),
            waiting=waiting,
        )
