"""A large model is judged by excerpts, which must hold any element that is wrong."""

import json

from conftest import SOURCE

SUBJECT = SOURCE / "tests/program/subjects/one_element.py"
OWN_CODE = ("--subject", f"python:{SUBJECT}", "--model", f"{SUBJECT}:build")
MAGNIFIED = {"learning_rate": 4, "steps": [{"loss_factor": 2.0**16}]}
CLIPPED_ADAM = {"optimizer": "adam", "learning_rate": 2.0**-7, "clip": 1, "accumulation": 2, "steps": [{}, {}]}
CASES = {
    "right": CLIPPED_ADAM,
    "right in bfloat16": {**CLIPPED_ADAM, "dtype": "bfloat16"},
    "right with other bits": {**MAGNIFIED, "dtype": "bfloat16", "engine": {"fault": "other_rounding"}},
    "not_reduced": {**MAGNIFIED, "dtype": "bfloat16", "engine": {"fault": "not_reduced"}},
    "not_updated": {**CLIPPED_ADAM, "engine": {"fault": "not_updated"}},
    "ranks_differ": {**MAGNIFIED, "engine": {"fault": "ranks_differ"}},
}


def test_one_wrong_element_in_millions_is_found_and_right_runs_pass(stridecheck):
    for name, case in CASES.items():
        (stridecheck.folder / name).write_text(json.dumps({"format": 1, "suite": "model", "case": case}))
    _, report = stridecheck.report("replay", *CASES, *OWN_CODE)
    verdicts = {replay["case_file"]: replay["verdict"] for replay in report["runs"][0]["replays"]}
    assert verdicts == {name: "match" if name.startswith("right") else "mismatch" for name in CASES}
    for finding in report["findings"]:
        assert finding["details"][0].startswith("[1234, 567]  got ")
    assert "1 of " in report["findings"][0]["summary"]
    assert "in an excerpt of its 2250000" in report["findings"][0]["summary"]
    assert report["findings"][0]["where"].startswith("step 1, reduction, parameter 1.weight")
    assert not list(stridecheck.folder.glob("stridecheck-*/case-*"))


def test_a_small_error_where_no_batch_reaches_is_not_lost_among_the_roundings_of_adam(stridecheck):
    case = {"optimizer": "adam", "learning_rate": 2.0**-7, "dtype": "bfloat16", "engine": {"fault": "drifts"}}
    (stridecheck.folder / "case.json").write_text(json.dumps({"format": 1, "suite": "model", "case": case}))
    own_code = ("--subject", f"python:{SUBJECT}", "--model", f"{SUBJECT}:embedding")
    _, report = stridecheck.report("replay", "case.json", *own_code)
    assert [finding["details"][0].partition("  ")[0] for finding in report["findings"]] == ["[1234, 567]"]


def test_a_model_that_cannot_fit_is_refused_before_any_case(stridecheck):
    """Its parameters are views of one number, so building it takes no memory."""
    (stridecheck.folder / "huge.py").write_text(
        "import torch\n"
        "def build():\n"
        "    module = torch.nn.Module()\n"
        "    module.weight = torch.nn.Parameter(torch.zeros(()).expand(10**6, 10**6))\n"
        "    return module, None, lambda module, batch: 0\n"
    )
    done = stridecheck("run", "--subject", "ddp", "--model", "huge.py:build")
    assert done.returncode == 2
    assert "the model has 1000000 million parameters, so 2 ranks and the reference need about" in done.stderr
