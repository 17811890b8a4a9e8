"""A case's micro-batches as a data loader has them."""

from ..plan import Plan


class Epochs:
    """The first short window ends an epoch. The driver makes every epoch alike, and the last may be cut off."""

    def __init__(self, plan: Plan) -> None:
        windows = [len(step[0]) for step in plan.steps]
        ends = [number for number, window in enumerate(windows, 1) if window < plan.accumulation]
        self.world = plan.world
        self.steps = ends[0] if ends else len(windows)
        self.batches = sum(windows[: self.steps])
        self.seeds_by_rank = [[seed for step in plan.steps for seed in step[rank]] for rank in range(plan.world)]

    def samples(self) -> list[int]:
        """A sample is a whole micro-batch. Loaders give sample i to rank i modulo the world, so they lie that way."""
        return list(range(self.batches * self.world))

    def seed_of(self, sample: int, steps_done: int) -> int:
        """A loader reads ahead, past the end of an epoch that is cut off. It then gets earlier data again."""
        batch, rank = divmod(sample, self.world)
        seeds = self.seeds_by_rank[rank]
        seed: int = seeds[(steps_done // self.steps * self.batches + batch) % len(seeds)]
        return seed
