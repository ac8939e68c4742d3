import pytest

from latmond.core.errors import InputError
from latmond.settings.load import load
from latmond.settings.plan import plan_canaries


def test_a_canary_may_not_have_the_name_of_a_servers_requests(tmp_path):
    (config := tmp_path / "a.toml").write_text(
        '[canary]\ncpu = "off"\n[llm]\nurl = "127.0.0.1:1"\n'
        '[[canaries]]\nname = "llm-requests"\nbackend = "numpy"\nmodel = "decode"\n'
    )
    with pytest.raises(InputError, match="llm-requests is the name of an LLM server's canary"):
        plan_canaries(load(config))
