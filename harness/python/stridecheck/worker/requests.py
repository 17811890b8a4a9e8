"""Joins the group, and answers the driver's requests."""

import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .collectives import operations_of
from .embedding import WholeEmbedding, run_embedding
from .link import Link
from .model import Model, make_model
from .observation import Observation
from .one_device import on_one_device
from .own_model import OwnModel, Rounding, describe_model
from .plan import CollectivePlan, EmbeddingPlan, Plan, backend_for
from .sequences import abilities_of, run_collectives
from .shared_folder import is_first_on_host, sharing_checkpoints
from .subject import Subject, Unusable
from .training import on_ranks

WORKAROUNDS = ["fresh memory holds NaN (torch.use_deterministic_algorithms), so that reading it shows"]
GPU_WORKAROUNDS = ["cuDNN is off, since its convolutions are not exact on integers"]


def configure_torch(plan: Any) -> None:
    torch.use_deterministic_algorithms(True, warn_only=True)
    if plan.device == "cuda":
        torch.backends.cudnn.enabled = False  # type: ignore[assignment]


def lasting_error() -> str:
    """A device-side assert or an illegal access makes every later CUDA call fail, even a query."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.current_stream().query()
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""


class Requests:
    def __init__(self, subject: Subject, seat: dict[str, Any], control: int, settings: dict[str, Any]) -> None:
        self.subject = subject
        self.settings = settings
        self.device: str = settings["device"]
        self.rank: int = seat["rank"]
        self.folder = Path(tempfile.gettempdir(), f"group-{seat['group']}")
        self.hosts: list[int] = seat["hosts"]
        self.cases = 0
        self.link = Link(control, self.rank)
        torch.set_num_threads(1)
        configure_torch(self)
        self.join(seat["world"], seat["gpu"])

    def join(self, world: int, gpu: int) -> None:
        os.environ.update(RANK=str(self.rank), WORLD_SIZE=str(world), LOCAL_RANK=str(self.rank if gpu < 0 else gpu))
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if gpu >= 0:
            torch.cuda.set_device(gpu)
        backend = backend_for(self.settings["subject"], self.device)
        dist.init_process_group(backend, store=self.link, rank=self.rank, world_size=world)
        # NCCL connects at the first collective, and cuBLAS loads at the first product. Neither is a case's time.
        first = torch.ones(2, 2, device=self.device)
        dist.all_reduce(first)
        (first @ first).cpu()
        if hasattr(self.subject.module, "init_distributed"):
            self.subject.module.init_distributed()

    def answer(self, payload: bytes) -> bytes:
        text, _, attached = payload.partition(b"\0")
        request = json.loads(text)
        kind, members, module = request["kind"], request.get("plan"), self.subject.module
        self.link.begin_case()
        if kind == "describe":
            return json.dumps(self.describe()).encode()
        if kind == "collective":
            return run_collectives([*map(CollectivePlan.read, members)], module, memoryview(attached)).encode()
        if kind == "embedding":
            embedding = WholeEmbedding if request["on_one_device"] else module.Embedding
            return Observation(run_embedding(EmbeddingPlan(**members), embedding)).encode()
        plan = Plan.read(members)
        if request["on_one_device"]:
            return self.train_on_one_device(plan, request.get("shadow")).encode()
        self.cases += 1
        folder = self.folder / str(self.cases)
        if plan.resume_after is not None:
            folder.mkdir(parents=True, exist_ok=True)
        if is_first_on_host(self.hosts):
            shutil.rmtree(self.folder / str(self.cases - 1), ignore_errors=True)
        engine = module.Engine
        if plan.resume_after is not None and len(set(self.hosts)) > 1:
            engine = sharing_checkpoints(engine, self.link, self.hosts)
        return observe(on_ranks(plan, self.make_model, engine, str(folder))).encode()

    def make_model(self, plan: Plan, start: int) -> Model:
        return make_model(plan, start) if plan.layers else OwnModel(plan, self.subject.own_model, start)

    def train_on_one_device(self, plan: Plan, shadow: int | None) -> Observation:
        """Without a shadow number, this rank reports as if it were an engine."""
        rounding = None if shadow is None else Rounding(plan, shadow)
        reports = list(on_one_device(plan, self.make_model, rounding))
        for report in reports:
            report["buffers"] = list(self.make_model(plan, 0).buffers()) if plan.has_buffers else []
            by_rank = report.get("losses", [])
            report["losses"] = list(itertools.chain(*(by_rank if rounding else by_rank[self.rank : self.rank + 1])))
        observation = observe(reports)
        observation.notes["may_overflow_in"] = sorted(rounding.may_overflow_in) if rounding else []
        return observation

    def describe(self) -> dict[str, Any]:
        module = self.subject.module
        engine, embedding = getattr(module, "Engine", None), getattr(module, "Embedding", None)
        packages = {
            name: sys.modules[name].__version__.partition("+")[0]
            for name in ("torch", "deepspeed")
            if name in sys.modules
        }
        notes = [f"Python {sys.version.split()[0]}, " + ", ".join(map(" ".join, packages.items()))]
        workarounds = [*WORKAROUNDS, *(GPU_WORKAROUNDS if self.device == "cuda" else [])]
        for name, adapter in list(sys.modules.items()):
            if name.startswith(f"{__package__}.engines.") and hasattr(adapter, "workarounds"):
                workarounds += adapter.workarounds(self.device, adapter is module)
        try:
            spec = engine.spec() if hasattr(engine, "spec") else {}  # type: ignore[union-attr]
            if self.settings["subject"] == "deepspeed":
                spec = module.with_settings(spec, self.settings, notes)
            parameters = describe_model(self.subject.own_model) if self.subject.own_model else []
            abilities = abilities_of(module)
        except Unusable as problem:
            return {"problem": str(problem)}
        return {
            "versions": packages,
            "notes": notes,
            "workarounds": workarounds,
            "collectives": operations_of(module),
            "collective_abilities": abilities,
            "engine": spec if engine else None,
            "resumes": hasattr(engine, "save") and hasattr(engine, "load"),
            "embedding": [name for name in ("lookup", "cross_entropy") if hasattr(embedding, name)],
            "resizes": hasattr(embedding, "resize"),
            "contract": getattr(module, "CONTRACT", []),
            "parameters": parameters,
        }


def observe(reports: Iterable[dict[str, Any]]) -> Observation:
    observation = Observation(notes={"steps": {}})
    for snapshot, report in enumerate(reports):
        for key in ("weights", "buffers", "gradients"):
            for index, tensor in enumerate(report.get(key, [])):
                if tensor is not None:
                    observation.tensors[f"{snapshot}/{key[:-1]}/{index}"] = tensor.detach().to_dense().clone()
        numbers = {key: report.get(key) for key in ("loss_scale", "optimizer_steps", "gradient_norm")}
        observation.notes["steps"][str(snapshot)] = {
            "losses": [float(loss) for loss in report.get("losses", [])],
            "skipped": bool(report.get("skipped")),
            "has_gradients": "gradients" in report,
            **{key: float(number) for key, number in numbers.items() if number is not None},
        }
    return observation
