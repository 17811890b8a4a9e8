"""Runs the tutorial word for word, from the wheel and in an empty folder."""

import os
import re
import subprocess

from conftest import SOURCE
from wheels import install_wheel

TUTORIAL = (SOURCE / "docs/tutorial.md").read_text()
# A command is one line, with the here-document that follows it.
COMMAND = re.compile(r"^.*<<'EOF'\n(?:.*\n)*?EOF\n|^.+\n", re.MULTILINE)


def without_numbers(text):
    """The last digits of a result, and the name of its file, may depend on the machine."""
    return re.sub(r"-[0-9a-f]{8}\.json|-?\d+\.\d+(e-\d+)?", "#", text)


def test_each_command_ends_and_prints_as_the_tutorial_says(tmp_path):
    commands = install_wheel(tmp_path / "environment")
    folder = tmp_path / "empty"
    folder.mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("STRIDECHECK_", "PYTEST"))}
    environment |= {"PATH": f"{commands}:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": ""}
    printed = ""
    for kind, block in re.findall(r"^```(sh|text)\n(.*?)^```$", TUTORIAL, re.MULTILINE | re.DOTALL):
        if kind == "text":
            assert [line for line in without_numbers(block).splitlines() if line not in without_numbers(printed)] == []
            continue
        for command in COMMAND.findall(block):
            options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
            done = subprocess.run(["bash", "-c", command], **options, check=False)
            printed = done.stdout
            assert done.returncode == command.endswith("# exits 1\n"), command + done.stdout + done.stderr
    assert (folder / "known.json").exists()


def test_the_readme_has_the_tutorials_files_and_finding():
    for file in (SOURCE / "examples/python/tutorial").glob("[a-z]*.py"):
        assert f"cat > {file.name} <<'EOF'\n{file.read_text()}EOF" in TUTORIAL
    finding = re.search(r"^NEW .*?(?=^  replay)", (SOURCE / "README.md").read_text(), re.MULTILINE | re.DOTALL)[0]
    assert finding in TUTORIAL
