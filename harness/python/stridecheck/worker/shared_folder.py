"""Gives ranks on several hosts the same checkpoint folder, with no shared file system."""

import pickle
from pathlib import Path
from typing import Any

import torch.distributed as dist


def is_first_on_host(hosts: list[int]) -> bool:
    return hosts.index(hosts[dist.get_rank()]) == dist.get_rank()


def sharing_checkpoints(engine_class: Any, store: dist.Store, hosts: list[int]) -> Any:
    """`hosts` is by rank. A loading rank gets every file that any host had once all had saved."""

    class Sharing(engine_class):  # type: ignore[misc]
        def __init__(self, model: Any, plan: Any, group: Any) -> None:
            self.stridecheck_group = group
            super().__init__(model, plan, group)

        def save(self, folder: str) -> None:
            super().save(folder)
            dist.barrier(self.stridecheck_group)
            if is_first_on_host(hosts):
                files = [path for path in Path(folder).rglob("*") if path.is_file()]
                contents = {path.relative_to(folder): path.read_bytes() for path in files}
                store.set(key(folder, hosts[dist.get_rank()]), pickle.dumps(contents))  # type: ignore[arg-type]
            dist.barrier(self.stridecheck_group)

        def load(self, folder: str) -> None:
            dist.barrier(self.stridecheck_group)
            store.add("sync", 1)  # Its echo follows every earlier write.
            for host in set(hosts) - {hosts[dist.get_rank()]} if is_first_on_host(hosts) else ():
                if store.check([key(folder, host)]):
                    for path, content in pickle.loads(store.get(key(folder, host))).items():
                        (folder / path).parent.mkdir(parents=True, exist_ok=True)
                        (folder / path).write_bytes(content)
            dist.barrier(self.stridecheck_group)
            super().load(folder)

    return Sharing


def key(folder: str, host: int) -> str:
    return f"files of {Path(folder).name} on {host}"
