"""The `meet` command: the processes that a launcher started hand their cards to the first one, in c10d's store.

The keys and the steps are those of tensor/rendezvous.hpp, which gives the reasons. The processes meet only once, and
their ranks then meet through the driver.
"""

import datetime
import time
from typing import Any

LATEST_MEETING_KEY = "stridecheck/latest meeting"


def meet(launch: dict[str, Any]) -> dict[str, Any]:
    """The first process gets the cards of all the others, in order. Each of the others gets an empty list."""
    awaited = "the store"
    try:
        store = open_store(launch)
        if launch["index"] > 0:
            awaited = "process 0"
            if launch["store_exists"]:
                offer_card_until_taken(store, launch)
            else:
                store.set(card_key(0, launch["index"]), launch["card"])
            return {"cards": []}
        meeting = store.add(LATEST_MEETING_KEY, 1) if launch["store_exists"] else 0
        cards = []
        for other in range(1, launch["count"]):
            awaited = f"process {other}"
            cards.append(store.get(card_key(meeting, other)).decode())
            store.delete_key(card_key(meeting, other))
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


def card_key(meeting: int, index: int) -> str:
    return f"stridecheck/{meeting}/{index}"


def offer_card_until_taken(store: Any, launch: dict[str, Any]) -> None:
    """The latest meeting may be one that is over, so the card moves on to each newer one."""
    offered_at = ""
    until = time.monotonic() + launch["seconds"]
    while time.monotonic() < until:
        latest = card_key(store.add(LATEST_MEETING_KEY, 0), launch["index"])
        if offered_at and not store.check([offered_at]):
            return
        if latest != offered_at:
            store.set(latest, launch["card"])
        offered_at = latest
        time.sleep(0.02)
    raise TimeoutError(f"it did not come in {launch['seconds']} s")
