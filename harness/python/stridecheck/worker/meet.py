"""The `meet` command: the processes that a launcher started hand their cards to the first one, in c10d's store.

The keys are those of the C++ rendezvous. The processes meet only once, and their ranks then meet through the driver.
"""

import datetime
import os
from typing import Any


def meet(launch: dict[str, Any]) -> dict[str, Any]:
    """The first process gets the cards of all the others, in order. Each of the others gets an empty list."""
    awaited = "the store"
    try:
        store = open_store(launch)
        prefix = prefix_of_this_meeting(store, launch["index"])
        if launch["index"] > 0:
            store.set(f"{prefix}{launch['index']}", launch["card"])
            return {"cards": []}
        cards = []
        for other in range(1, launch["count"]):
            awaited = f"process {other}"
            cards.append(store.get(f"{prefix}{other}").decode())
            store.delete_key(f"{prefix}{other}")
        return {"cards": cards}
    except Exception as error:
        return {"awaited": awaited, "problem": str(error).partition("\n")[0]}


def open_store(launch: dict[str, Any]) -> Any:
    # It is imported here so that a missing PyTorch is reported like any other problem.
    from torch.distributed import TCPStore

    return TCPStore(
        launch["address"],
        launch["port"],
        is_master=launch["index"] == 0 and not launch["store_exists"],
        timeout=datetime.timedelta(seconds=launch["seconds"]),
        wait_for_workers=False,
    )


def prefix_of_this_meeting(store: Any, index: int) -> str:
    """Each meeting has keys of its own, because torchrun's store outlives a restart and serves a whole script."""
    attempt = f"stridecheck/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}/"
    turn = store.add(f"{attempt}turns of {index}", 1)
    return f"{attempt}{turn}/"
