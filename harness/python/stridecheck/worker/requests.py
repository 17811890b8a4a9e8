"""Answers the driver's requests in one rank. A request is JSON, which a NUL byte and raw storages may follow."""

import functools
import json
from collections.abc import Iterable
from typing import Any

from .catalogue import backend_for
from .describe import describe
from .embedding import WholeEmbedding, run_embedding
from .group import join_group
from .large.on_ranks import ReportsInFiles, release_memory
from .leaks import LeakWatch, undoing_zero_linear
from .link import Link
from .model import make_model
from .model_sources import model_of_request
from .observation import Observation
from .operators.on_ranks import run_program, run_sharded_function
from .own_model import train_own_model
from .parallel.on_ranks import run_transformer
from .parallel.one_device import train_on_one_device
from .plan import CollectivePlan, EmbeddingPlan, Plan, ProgramPlan, TransformerPlan
from .shared_folder import CheckpointFolders, share_folder, sharing_checkpoints
from .snapshots import observe, one_device_as_rank
from .storages import run_collectives
from .subject import Subject, is_reference
from .tracing.on_ranks import RankTrace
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
        with undoing_zero_linear():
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
        if request.get("on_one_device"):
            return self.train_on_one_device(request)
        trace = RankTrace(request["trace"], bool(self.subject.hook("JOB"))) if "trace" in request else None
        if request["kind"] == "transformer":
            observation = self.train_transformer(TransformerPlan(**request["plan"]), trace)
        else:
            observation = self.observe_training(request, trace)
        if trace:
            trace.add_to(observation, self.link.recorder)
        if self.subject.row:
            # These are about how a user's engine names its results.
            observation.notes.pop("warnings", None)
        if self.leak_watch.has_leaked_much():
            observation.notes["is_bloated"] = True
        return observation

    def train_on_one_device(self, request: dict[str, Any]) -> Observation:
        if request["kind"] == "transformer":
            return Observation(train_on_one_device(TransformerPlan(**request["plan"])))
        observation = observe(one_device_as_rank(Plan.read(request["plan"]), make_model, self.rank))
        observation.notes.pop("warnings", None)
        return observation

    def prepared(self, engine: Any, resumes: bool, trace: RankTrace | None) -> Any:
        """The engine's class, with what this case and these hosts need around it."""
        if trace:
            engine = trace.traced_engine(engine)
        return sharing_checkpoints(engine, self.link, self.hosts) if resumes and len(set(self.hosts)) > 1 else engine

    def train_transformer(self, plan: TransformerPlan, trace: RankTrace | None) -> Observation:
        resumes = len(plan.phases) > 1
        folder = self.folders.for_next_case(create=resumes)
        return run_transformer(plan, self.prepared(self.subject.parallel.ParallelEngine, resumes, trace), str(folder))

    def observe_training(self, request: dict[str, Any], trace: RankTrace | None) -> Observation:
        if "folder" not in request:
            return observe(self.train(request, trace))
        in_files = ReportsInFiles(request["folder"])
        observation = observe(in_files.without_tensors(self.train(request, trace)))
        in_files.add_to(observation)
        return observation

    def train(self, request: dict[str, Any], trace: RankTrace | None) -> Iterable[dict[str, Any]]:
        plan = Plan.read(request["plan"])
        build = model_of_request(request, self.subject.build_own_model)
        folder = self.folders.for_next_case(create=plan.resumes)
        if job_class := self.subject.hook("JOB"):
            from .trainers.jobs_of_case import run_jobs

            share = functools.partial(share_folder, self.link, self.hosts, folder)
            return run_jobs(plan, build, trace.traced_job(job_class) if trace else job_class, str(folder), share)
        engine = self.prepared(self.module.Engine, plan.resumes, trace)
        if plan.layers:
            return on_ranks(plan, make_model, engine, str(folder))
        return train_own_model(plan, build, engine, str(folder), release_memory if "folder" in request else None)
