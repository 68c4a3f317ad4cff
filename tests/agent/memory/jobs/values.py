"""Keeps a counter in each kind of place, prints what Python itself reads there, and waits."""

import dataclasses
import json
import time
import types


class Plain:
    def __init__(self, step):
        self.step = step


@dataclasses.dataclass
class State:
    global_step: int


class Slotted:
    __slots__ = ("other", "step")


class Heir(Slotted):
    __slots__ = ("epoch",)


class Table(dict):
    pass


STEP = 41
MAX_STEPS = 1000
plain, after_vars, wide, reassigned, replaced = Plain(1), Plain(2), Plain(3), Plain(0), Plain(0)
vars(after_vars)
for number in range(150):
    setattr(wide, f"field_{number}", None)
wide.epoch = 4
del reassigned.step
reassigned.step = 5
replaced.__dict__ = {"step": 6}
slotted = Heir()
slotted.step, slotted.epoch = 7, 8
namespace = types.SimpleNamespace(step=9)
table = Table(step=10)
table.epoch = 11
negative, large, zero, flag, huge = Plain(-12), Plain(2**41 + 1), Plain(0), Plain(True), Plain(2**70)
secret = Plain(13)
größe = Plain(14)


class Trainer:
    def __init__(self):
        self.state = State(15)
        self.api_key = Plain(16)

    def fit(self):
        iteration = 17

        def closure():
            return self, iteration

        own = {
            "STEP": STEP,
            "plain.step": plain.step,
            "after_vars.step": after_vars.step,
            "wide.step": wide.step,
            "wide.epoch": wide.epoch,
            "reassigned.step": reassigned.step,
            "replaced.step": replaced.step,
            "slotted.step": slotted.step,
            "slotted.epoch": slotted.epoch,
            "namespace.step": namespace.step,
            "table.step": table["step"],
            "table.epoch": table.epoch,
            "negative.step": negative.step,
            "large.step": large.step,
            "größe.step": größe.step,
            "self.state.global_step": self.state.global_step,
            "iteration": iteration,
        }
        print(json.dumps(list(own.items())), "ready", flush=True)
        own = None
        time.sleep(3600)


Trainer().fit()
