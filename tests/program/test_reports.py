"""JUnit, HTML, and options from the environment."""

import json
import re
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from conftest import BUILD, SOURCE

REGRESSIONS = SOURCE / "properties/regressions"
FILES = ("--json", "report.json", "--junit", "report.xml", "--html", "report.html")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def classes(self, wanted):
        return [attributes.get("class") for tag, attributes in self.tags if tag == wanted]


def reports(folder):
    report = json.loads((folder / "report.json").read_text())
    return report, ElementTree.parse(folder / "report.xml").getroot(), Page(folder / "report.html")


def test_the_three_reports_agree(stridecheck):
    assert stridecheck("run", *"--subject gloo --known none --cases 60 --seed 7".split(), *FILES).returncode == 1
    report, xml, page = reports(stridecheck.folder)
    (suite,) = xml
    assert re.fullmatch(r"\d+\.\d{3}", suite.get("time"))
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure")) == len(report["findings"])
    assert int(suite.get("tests")) == len(suite.findall("testcase")) > len(report["findings"])
    assert {"libtorch", "ranks", "seed"} <= {fact.get("name") for fact in suite.iter("property")}
    grid = report["runs"][0]["grid"]
    assert sum(sum(cell.values()) for row in grid.values() for label, cell in row.items() if "dtypes/" in label) == 60
    assert "trigger" in page.classes("td")
    assert all(finding["replay"] in page.text for finding in report["findings"])
    assert not any("src" in attributes or "href" in attributes for _, attributes in page.tags)


def test_known_findings_are_skipped_and_a_run_of_nothing_is_an_error(stridecheck):
    assert stridecheck("run", *"--subject gloo --cases 0".split(), *FILES).returncode == 2
    report, (suite,), _ = reports(stridecheck.folder)
    assert (suite.get("failures"), suite.get("errors")) == ("0", "1")
    assert int(suite.get("skipped")) == len(report["findings"]) > 0


def test_the_page_draws_the_storage(stridecheck):
    stridecheck("replay", *REGRESSIONS.glob("gloo-all-reduce-gaps*.json"), *FILES)
    _, (suite,), page = reports(stridecheck.folder)
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert (
        "<div class=storage><i class=match>o</i><i class=corruption>!</i>"
        in (stridecheck.folder / "report.html").read_text()
    )
    assert "a write where none may be" in page.text


def test_a_training_finding_has_its_curves(stridecheck):
    case = {"operation": "train", "layers": [{}], "scaling": {"initial": 4}, "engine": {"fault": "scaled_twice"}}
    (stridecheck.folder / "case.json").write_text(json.dumps({"format": 1, "suite": "loss-scaling", "case": case}))
    stridecheck("replay", "case.json", "--subject", f"python:{SOURCE}/tests/program/subjects/planted.py", *FILES)
    report, _, page = reports(stridecheck.folder)
    error = report["findings"][0]["curves"][0]
    assert error["got"][0] == 0 < error["got"][1]
    assert "got" in page.classes("polyline")


def test_a_subjects_error_text_stays_text(stridecheck):
    (stridecheck.folder / "rude.py").write_text(
        "import os\n"
        "def all_reduce(tensor, op):\n"
        "    os.write(2, b'\\xff\\x00\\xef\\xbf\\xbe]]></pre>\\n')\n"
        "    raise ValueError('<script>alert(\"&\")</script>\\x1b[2J')\n"
    )
    done = stridecheck("replay", REGRESSIONS / "gloo-all-reduce-gaps.json", "--subject", "python:rude.py", *FILES)
    _, xml, page = reports(stridecheck.folder)
    assert '<script>alert("&")</script>' in xml.find(".//failure").get("message")
    assert '<script>alert("&")</script>' in page.text
    assert not page.classes("script")
    assert "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shard 1/2", "same seed"),
        ("--seed 1 --shard 3/2", "write I/N"),
        ("--seed 1 --shard 2", "write I/N"),
        ("--min-cases -1", "is negative"),
        ("--html .", "is a folder"),
    ],
)
def test_a_wrong_option_exits_2_before_any_case(stridecheck, arguments, message):
    done = stridecheck("run", *arguments.split())
    assert (done.returncode, done.stdout.count("compared")) == (2, 0)
    assert message in done.stderr


def test_the_environment_sets_a_tests_options(stridecheck):
    def run(**variables):
        environment = stridecheck.environment | {f"STRIDECHECK_{name}": value for name, value in variables.items()}
        command = [BUILD / "bin/example_subjects", "--success", "my offloader*"]
        return subprocess.run(
            command, env=environment, cwd=stridecheck.folder, capture_output=True, text=True, check=False
        ).stdout

    text = run(SEED="77", CASES="1e1", WORLD="3", DEVICE="CPU")
    assert all(part in text for part in ("seed 77", "3 ranks on the CPU", "of 10 cases compared"))
    assert "at STRIDECHECK_WORLD" in run(WORLD="many")
    assert "needs 1 GPU" in run(DEVICE="cuda")
