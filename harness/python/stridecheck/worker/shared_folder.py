"""The folders that checkpoints go to. Ranks on several hosts see the same files, with no shared file system."""

import pickle
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist


def is_first_on_host(hosts: list[int]) -> bool:
    """`hosts` has each rank's host."""
    rank = dist.get_rank()
    return hosts.index(hosts[rank]) == rank


def barrier_on_own_gpu(group: Any) -> None:
    """A new NCCL group guesses that a rank's GPU is its number modulo the GPU count, which is wrong on several hosts.

    After this barrier the group knows its GPU, so an engine's own barriers find it too.
    """
    has_nccl = "nccl" in dist.get_backend(group)
    dist.barrier(group, device_ids=[torch.cuda.current_device()] if has_nccl else None)


class CheckpointFolders:
    """Each case of a group gets a new folder, which the ranks of a host share."""

    def __init__(self, group: int, hosts: list[int]) -> None:
        self.parent = Path(tempfile.gettempdir(), f"group-{group}")
        self.hosts = hosts
        self.cases = 0

    def for_next_case(self, create: bool) -> Path:
        """It also removes the folder of the last case."""
        if is_first_on_host(self.hosts):
            shutil.rmtree(self.parent / str(self.cases), ignore_errors=True)
        self.cases += 1
        folder = self.parent / str(self.cases)
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        return folder


def sharing_checkpoints(engine_class: Any, store: dist.Store, hosts: list[int]) -> Any:
    """An engine whose loading ranks find every file that any host had once all ranks had saved."""

    class Sharing(engine_class):  # type: ignore[misc]
        def __init__(self, model: Any, plan: Any, group: Any) -> None:
            # An engine of the suite `parallel` gets a mesh, which has every rank.
            self.stridecheck_group = group if isinstance(group, dist.ProcessGroup) else dist.group.WORLD
            super().__init__(model, plan, group)

        def save(self, folder: str) -> None:
            super().save(folder)
            publish_on_each_host(store, hosts, Path(folder), self.stridecheck_group)

        def load(self, folder: str) -> None:
            fetch_on_each_host(store, hosts, Path(folder), self.stridecheck_group)
            super().load(folder)

    return Sharing


def share_folder(store: dist.Store, hosts: list[int], folder: Path) -> None:
    """Every rank calls it, and afterwards each finds every file that any host had."""
    barrier_on_own_gpu(dist.group.WORLD)
    if len(set(hosts)) > 1:
        publish_on_each_host(store, hosts, folder, dist.group.WORLD)
        fetch_on_each_host(store, hosts, folder, dist.group.WORLD)


def publish_on_each_host(store: dist.Store, hosts: list[int], folder: Path, group: Any) -> None:
    barrier_on_own_gpu(group)
    if is_first_on_host(hosts):
        publish_files(store, folder, hosts[dist.get_rank()])
    barrier_on_own_gpu(group)


def fetch_on_each_host(store: dist.Store, hosts: list[int], folder: Path, group: Any) -> None:
    barrier_on_own_gpu(group)
    # The store echoes writes in order, so when this one returns, every host's files have arrived.
    store.add("sync", 1)
    if is_first_on_host(hosts):
        for host in set(hosts) - {hosts[dist.get_rank()]}:
            fetch_files(store, folder, host)
    barrier_on_own_gpu(group)


def publish_files(store: dist.Store, folder: Path, host: int) -> None:
    contents = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    store.set(key_of(folder, host), pickle.dumps(contents))  # type: ignore[arg-type]


def fetch_files(store: dist.Store, folder: Path, host: int) -> None:
    """A host none of whose ranks took part before the checkpoint has published nothing."""
    if not store.check([key_of(folder, host)]):
        return
    for path, content in pickle.loads(store.get(key_of(folder, host))).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def key_of(folder: Path, host: int) -> str:
    return f"files of {folder.name} on {host}"
