"""A model on a synthetic chip. A governor gives its slowdown for each time since waking."""

import random

from latmond.canaries.backends import LoadedModel

WARM = 0.001


def flat(_):
    return 1


def step(after):
    return lambda awake: 3 if awake < after else 1


class Governed(LoadedModel):
    runtime = "synthetic"

    def __init__(self, governor, noise=0):
        self.governor, self.noise, self.chance = governor, noise, random.Random(0)
        self.now = self.woke = 0.0

    def clock(self):
        return self.now

    def rest(self):
        self.now = self.woke = self.now + 5

    def run(self):
        self.now += WARM * self.governor(self.now - self.woke) * self.chance.lognormvariate(0, self.noise)

    def check(self):
        pass
