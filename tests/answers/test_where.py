"""A finding says where the ranks first part from one device."""

import json
import runpy

import pytest
from conftest import SOURCE, Program

LOCATED = SOURCE / "tests/program/subjects/located.py"
FAULTS = [
    (architecture, *row)
    for architecture, rows in runpy.run_path(LOCATED)["FAULTS_BY_ARCHITECTURE"].items()
    for row in rows
]
LAYER_KEYS = {"llama": "num_hidden_layers", "gpt2": "n_layer", "bert": "num_hidden_layers"}


def write_case(path, suite, case):
    path.write_text(json.dumps({"format": 1, "suite": suite, "case": case}))
    return path.name


@pytest.fixture(scope="module")
def located(tmp_path_factory):
    """Every other fault is planted in bfloat16. One replay has them all, since Python takes long to start."""
    stridecheck = Program(tmp_path_factory.mktemp("where"))
    files = []
    for number, (architecture, _, fault, name) in enumerate(FAULTS):
        case = {
            "model": {"type": architecture, "config": {LAYER_KEYS[architecture]: 2}},
            "dtype": "bfloat16" if number % 2 else "float32",
            "accumulation": 1 + number % 3,
            "learning_rate": 4,
            "steps": [{"loss_factor": 2.0**20}],
            "engine": {"fault": f"{fault} at {name}"},
        }
        files.append(write_case(stridecheck.folder / f"{number}.json", "model", case))
    status, report = stridecheck.report("replay", *files, "--subject", f"python:{LOCATED}", "--html", "report.html")
    assert status == 1
    return {finding["case_file"]: finding for finding in report["findings"]}, stridecheck.folder


@pytest.mark.parametrize("number", range(len(FAULTS)), ids=[f"{row[0]}-{row[2]}" for row in FAULTS])
def test_a_planted_fault_is_located(located, number):
    _, phase, _, name = FAULTS[number]
    finding = located[0][f"{number}.json"]
    location = finding["location"]
    assert (location["step"], location["phase"], location["name"]) == (1, phase, name), finding["where"]
    assert f"{phase}, {location['kind']} {name}, rank {location['rank']}, at {location['source']}" in finding["where"]
    assert location["rank"] == 1 or phase in ("reduction", "update")
    assert ".py:" in location["source"]


def test_the_wrong_tensor_is_fetched_and_the_page_shows_the_trace(located):
    findings, folder = located
    assert "pattern: the value is the right one times 1.05" in findings["0.json"]["location"]["details"]
    assert findings["7.json"]["location"]["details"] == ["it ran 0 times on this rank, and 2 times on one device"]
    assert "<tr class=first><td>forward<td>model.layers.1.mlp.up_proj" in (folder / "report.html").read_text()


def test_a_generated_layer_and_a_pass_that_is_left_out_are_located(stridecheck):
    source = (SOURCE / "examples/python/engine.py").read_text()
    faults = (
        "if self.plan.seed == 1 and dist.get_rank() == 1:\n"
        "            self.model.layers[1].register_forward_hook(lambda _, inputs, output: 2 * output)\n"
        "        for batch in batches[: 1 if self.plan.seed == 2 else None]:"
    )
    (stridecheck.folder / "engine.py").write_text(source.replace("for batch in batches:", faults))
    case = {"operation": "train", "layers": [{"kind": "probe"}, {"kind": "linear"}], "accumulation": 2, "width": 3}
    files = [write_case(stridecheck.folder / f"{seed}.json", "sharding", {**case, "seed": seed}) for seed in (1, 2)]
    _, report = stridecheck.report("replay", *files, "--subject", "python:engine.py")
    scaled, left_out = report["findings"]
    assert scaled["where"].startswith("step 1, forward, module linear1, rank 1")
    assert left_out["location"]["details"] == ["it ran 1 time on this rank, and 2 times on one device"]


def test_an_engines_own_habits_do_not_mislead_the_trace(stridecheck):
    """The encoder returns a named tuple, and the head a dataclass."""
    subject = SOURCE / "tests/program/subjects/own_habits.py"
    all_options = [
        {"faulty": "encoder"},
        {"faulty": "head"},
        {"faulty": "head", "habit": "sums"},
        {"faulty": "head", "habit": "recomputes"},
    ]
    case = {"accumulation": 2, "learning_rate": 0.125, "steps": [{}, {}]}
    files = [
        write_case(stridecheck.folder / f"{number}.json", "model", {**case, "engine": options})
        for number, options in enumerate(all_options)
    ]
    _, report = stridecheck.report("replay", *files, "--subject", f"python:{subject}", "--model", f"{subject}:build")
    places = [finding["where"].partition(", at ")[0] for finding in report["findings"]]
    assert places == [f"step 2, forward, module {options['faulty']}, rank 1" for options in all_options]


def test_a_fault_on_a_mesh_is_located(stridecheck):
    """The ranks hold shards of the MLP, and double the sum of its output, or of its input's gradient."""
    source = (SOURCE / "examples/python/split_mlp.py").read_text()
    (stridecheck.folder / "engine.py").write_text(
        source.replace("output: summed(output, tp)", "output: summed(output, tp) * (2 if FAULT[0] == 1 else 1)")
        .replace("gradient: summed(gradient, tp)", "gradient: summed(gradient, tp) * (2 if FAULT[0] == 2 else 1)")
        .replace("self.model = model", "self.model = model; FAULT[0] = plan.seed")
        + "\nFAULT = [0]\n"
    )
    case = {
        "operation": "transformer",
        "mesh": {"tp": 2},
        "micro_batches": 2,
        "model": {"inner_width": 4, "key_value_heads": 2},
    }
    files = [write_case(stridecheck.folder / f"{seed}.json", "parallel", {**case, "seed": seed}) for seed in (1, 2)]
    _, report = stridecheck.report("replay", *files, "--subject", "python:engine.py")
    places = [(finding["location"]["phase"], finding["location"]["name"]) for finding in report["findings"]]
    assert places == [("forward", "block0.mlp"), ("backward", "block0.mlp")]
