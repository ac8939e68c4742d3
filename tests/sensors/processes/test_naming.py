import os
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from latmond.sensors.processes.naming import process_name


def name_of(command, comm=None):
    arguments = [os.fsencode(word) for word in shlex.split(command)]
    return process_name((comm or os.path.basename(arguments[0]))[:15], arguments)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("/usr/bin/python3.11 -u /srv/leaky.py --token secret", "leaky.py"),
        ("/Library/Python.app/Contents/MacOS/Python -m mlx_lm.server --port 1", "mlx_lm.server"),
        ("python -Bum http.server", "http.server"),
        ("python -mhttp.server secret", "http.server"),
        ("python -X secret -Wignore -uW secret app/", "app"),
        ("python -- -odd.py", "-odd.py"),
        ("python -c secret a.py", "python"),
        ("python -uc secret", "python"),
        ("python -csecret secret", "python"),
        ("python - secret", "python"),
        ("python -- - secret", "python"),
        ("python -m", "python"),
        ("python . secret", "python"),
        ("bash -euo pipefail +x ./deploy.sh secret", "deploy.sh"),
        ("bash -lc secret", "bash"),
        ("sh -s secret", "sh"),
        ("bash /dev/fd/63", "bash"),
        ("fish -C secret", "fish"),
        ("node --max-old-space-size=8192 -r secret server.js", "server.js"),
        ("node --eval=1 secret", "node"),
        ("node -p secret", "node"),
        ("node --unheard-of secret server.js", "node"),
        ("ruby -I secret -w app.rb", "app.rb"),
        ("ruby -ne secret", "ruby"),
        ("perl -Mstrict -w tool.pl", "tool.pl"),
        ("perl -lne secret", "perl"),
        ("java -Xmx4g -Dkey=secret -jar /opt/app.jar secret", "app.jar"),
        ("java -cp secret org.example.Main", "org.example.Main"),
        ("java -p secret --module=app/app.Main secret", "app/app.Main"),
        ("java @options secret", "java"),
        ("ssh secret", "ssh"),
        ("/opt/text-generation-launcher --key secret", "text-generation-launcher"),
        ("'/opt/Google Chrome Helper (GPU)' --type=gpu", "Google Chrome Helper (GPU)"),
    ],
)
def test_a_process_is_named_by_its_program_script_or_module(command, name):
    assert name_of(command) == name


@pytest.mark.parametrize(
    ("comm", "command", "name"),
    [
        (b"a_very_long_script.py", "/usr/bin/python3 /bin/a_very_long_script.py x", "a_very_long_script.py"),
        (b"chrome_crashpad", "'/opt/chrome_crashpad_handler --key=a/secret'", "chrome_crashpad_handler"),
        (b"VLLM::EngineCore", "VLLM::EngineCore", "VLLM::EngineCore"),
        (b"fifteen-letters", "other fifteen-letters-secret", "fifteen-letters"),
        ("модель-сервер".encode(), "/opt/модель-сервер", "модель-сервер"),
        (b"pt_main_thread", "python train.py", "train.py"),
        (b"Python", "VLLM::EngineCore", "VLLM::EngineCore"),
        (b"pt_main_thread", "'sglang::scheduler secret'", "sglang::scheduler"),
        (b"node", "'/home/a b/.lmstudio/.internal/utils/node' -e secret", "LM Studio"),
        (b"node", "/root/.cache/lm-studio/.internal/utils/node -e secret", "LM Studio"),
        (b"llama-server", "llama-server -m /home/a/.lmstudio/models/m.gguf", "llama-server"),
        (b"rsync", "'rsync /home/a/.lmstudio/models /mnt'", "rsync"),
        (b"com.docker.llama-server", "/app/bin/com.docker.llama-server -ngl 9", "com.docker.llama-server"),
        (b"python3", "'worker: secret' secret", "python3"),
    ],
)
def test_a_cut_or_changed_name_is_recovered_without_arguments(comm, command, name):
    assert name_of(command, comm) == name


@given(
    st.sampled_from([b"python", b"bash", b"node", b"java", b"fifteen-letters"]) | st.binary(max_size=15),
    st.lists(st.sampled_from([b"-m", b"--", b"-W", b"-jar", b""]) | st.binary(max_size=90), max_size=4),
)
def test_any_command_line_gives_a_label(comm, arguments):
    name = process_name(comm, [comm, *arguments])
    assert name.isprintable()
    assert 0 < len(name) <= 64
