"""Canaries whose worker starts from a script that the test writes."""

import shlex


def put(path, text, mode=0o644):
    """In one step, since another process may be reading it."""
    (draft := path.with_name("draft")).write_text(text)
    draft.chmod(mode)
    draft.replace(path)


def scripted_canaries(folder, *models):
    """The daemon's flags for these canaries and no others."""
    entry = '[[canaries]]\nname = "{0}"\nmodel = "{0}"\n'
    entry += 'backend = "numpy"\ndevice = "cpu"\npython = "./python"\n'
    (config := folder / "latmond.toml").write_text("".join(map(entry.format, models)))
    return "--config", config, "--canary.cpu", "off"


def run_workers(folder, *python):
    """From now on workers start with this command. Each first waits while the folder has a file `hold`."""
    wait = f"while [ -e {shlex.quote(str(folder / 'hold'))} ]; do sleep 0.05; done"
    put(folder / "python", f'#!/bin/sh\n{wait}\nexec {shlex.join(python)} "$@"\n', 0o755)
