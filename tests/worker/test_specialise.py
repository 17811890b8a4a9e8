import types

from stridecheck.worker.export.specialise import Folder, specialise

SOURCE = """
import json
import math


def unreached(plan: object) -> str:
    return json.dumps(1)


class Thing:
    def __init__(self, plan: object) -> None:
        self.plan = plan

    def size(self, x: float) -> float:
        if self.plan.rare and x > 0:
            return unreached(self.plan)
        return math.sqrt(x) * self.plan.numbers[1] + sum(self.plan.numbers)

    def unused(self) -> None:
        pass
"""


def test_a_script_holds_only_what_its_case_runs_and_computes_the_same():
    plan = types.SimpleNamespace(rare=False, numbers=list(range(40)))
    script = specialise([], SOURCE, "result = Thing().size(16)", Folder({"plan": plan}, {}))
    assert not [word for word in ("json", "unreached", "unused", "plan", "float") if word in script]
    scope = {}
    exec(script, scope)
    assert scope["result"] == 4 + 780
