"""The loss scale from step to step."""

from ..plan import Plan


class LossScale:
    """A static scale never changes, and a case without scaling has a static scale of 1.

    If the scale is dynamic, an overflow uses up one unit of hysteresis, or halves the scale when one is left.
    `growth_window` good steps in a row double the scale and restore the hysteresis.
    """

    def __init__(self, plan: Plan) -> None:
        self.settings = plan.scaling or {"initial": 1, "dynamic": False, "hysteresis": 1}
        self.value = float(self.settings["initial"])
        self.hysteresis_left = self.settings["hysteresis"]
        self.good_steps_after_overflow = -1 if plan.scale_grows_late else 0
        self.good_steps = self.good_steps_after_overflow

    def advance(self, overflowed: bool) -> None:
        if not self.settings["dynamic"]:
            return
        if overflowed:
            self.note_overflow()
        else:
            self.note_good_step()

    def note_overflow(self) -> None:
        self.good_steps = self.good_steps_after_overflow
        if self.hysteresis_left > 1:
            self.hysteresis_left -= 1
        else:
            self.value = max(self.value / 2, float(self.settings["minimum"]))

    def note_good_step(self) -> None:
        self.good_steps += 1
        if self.good_steps == self.settings["growth_window"]:
            self.value *= 2
            self.good_steps = 0
            self.hysteresis_left = self.settings["hysteresis"]
