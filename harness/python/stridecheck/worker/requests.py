"""Answers the driver's requests in one rank. A request is JSON, which a NUL byte and raw storages may follow."""

import functools
import json
from collections.abc import Iterable
from typing import Any

from .catalogue import backend_for
from .describe import describe
from .embedding import WholeEmbedding, run_embedding
from .group import join_group
from .leaks import LeakWatch
from .link import Link
from .model import make_model
from .model_sources import model_of_request
from .observation import Observation
from .operators.on_ranks import run_program, run_sharded_function
from .own_model import Build, OwnModel, with_own_state
from .parallel.on_ranks import run_transformer
from .parallel.one_device import train_on_one_device
from .plan import CollectivePlan, EmbeddingPlan, Plan, ProgramPlan, TransformerPlan
from .shared_folder import CheckpointFolders, share_folder, sharing_checkpoints
from .snapshots import observe, one_device_as_rank
from .storages import run_collectives
from .subject import Subject, is_reference
from .training import on_ranks


class Requests:
    def __init__(self, subject: Subject, seat: dict[str, Any], control: int, settings: dict[str, Any]) -> None:
        self.subject = subject
        self.module: Any = subject.module
        self.settings = settings
        self.rank: int = seat["rank"]
        self.hosts: list[int] = seat["hosts"]
        self.folders = CheckpointFolders(seat["group"], self.hosts)
        self.leak_watch = LeakWatch()
        self.link = Link(control, self.rank)
        self.link.send_record_on_terminate()
        join_group(seat, settings["device"], backend_for(subject.row, settings["device"]), self.link)
        # A module such as deepspeed.comm must be told that the group exists.
        if hasattr(subject.collectives, "init_distributed"):
            subject.collectives.init_distributed()

    def answer(self, payload: bytes) -> bytes:
        text, _, attached = payload.partition(b"\0")
        request = json.loads(text)
        self.link.recorder.begin_case()
        if request["kind"] == "describe":
            return json.dumps(describe(self.subject, self.settings)).encode()
        if is_reference(self.settings):
            from . import reference

            build = model_of_request(request, self.subject.build_own_model)
            return reference.answer(request, memoryview(attached), build).encode()
        return self.run_case(request, memoryview(attached)).encode()

    def run_case(self, request: dict[str, Any], attached: memoryview) -> Observation:
        if request["kind"] == "collective":
            plans = [CollectivePlan.read(members) for members in request["plan"]]
            return run_collectives(plans, self.subject.collectives, attached)
        if request["kind"] == "embedding":
            embedding = WholeEmbedding if request.get("on_one_device") else self.module.Embedding
            return Observation(run_embedding(EmbeddingPlan(**request["plan"]), embedding))
        if request["kind"] == "program":
            return run_program(ProgramPlan(**request["plan"]), self.module.Operators)
        if request["kind"] == "function":
            return run_sharded_function(request["plan"], self.module.sharded)
        if request["kind"] == "transformer":
            observation = self.train_transformer(TransformerPlan(**request["plan"]), request["on_one_device"])
        elif request.get("on_one_device"):
            observation = observe(one_device_as_rank(Plan.read(request["plan"]), make_model, self.rank))
        else:
            observation = observe(
                self.train(Plan.read(request["plan"]), model_of_request(request, self.subject.build_own_model))
            )
        if self.subject.row:
            # These are about how a user's engine names its results.
            observation.notes.pop("warnings", None)
        if self.leak_watch.has_leaked_much():
            observation.notes["is_bloated"] = True
        return observation

    def on_these_hosts(self, engine: Any, resumes: bool) -> Any:
        return sharing_checkpoints(engine, self.link, self.hosts) if resumes and len(set(self.hosts)) > 1 else engine

    def train_transformer(self, plan: TransformerPlan, on_one_device: bool) -> Observation:
        if on_one_device:
            return Observation(train_on_one_device(plan))
        resumes = len(plan.phases) > 1
        folder = self.folders.for_next_case(create=resumes)
        return run_transformer(plan, self.on_these_hosts(self.subject.parallel.ParallelEngine, resumes), str(folder))

    def train(self, plan: Plan, build_own_model: Build) -> Iterable[dict[str, Any]]:
        folder = self.folders.for_next_case(create=plan.resumes)
        if job_class := self.subject.hook("JOB"):
            from .trainers.jobs_of_case import run_jobs

            share = functools.partial(share_folder, self.link, self.hosts, folder)
            return run_jobs(plan, build_own_model, job_class, str(folder), share)
        engine = self.on_these_hosts(self.module.Engine, plan.resumes)
        if plan.layers:
            return on_ranks(plan, make_model, engine, str(folder))
        models: list[OwnModel] = []

        def make_own_model(plan: Plan, start: int) -> OwnModel:
            models.append(OwnModel(plan, build_own_model, start))
            return models[-1]

        return with_own_state(on_ranks(plan, make_own_model, engine, str(folder)), models)
