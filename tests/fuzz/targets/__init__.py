"""Every parser of our own, with the errors that it documents. Each target is made in a folder of its own."""

from tests.fuzz.targets import daemon, llm_servers, runtimes, sensors, settings, workbench

TARGETS = {
    name: make
    for group in (sensors, settings, llm_servers, runtimes, daemon, workbench)
    for name, make in group.TARGETS.items()
}
