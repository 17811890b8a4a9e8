"""What a passing case costs in live ranks, and in freshly spawned processes: python_ranks.py PROGRAM [SUBJECT]"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

program, subject = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "deepspeed"
twins = sorted((Path(__file__).parents[2] / "properties/regressions").glob("*.twin.json"))
cases = [str(path) for path in twins if json.loads(path.read_text())["subject"] == subject]
common = ["--python", sys.executable, "--device", "cpu"]

replay = subprocess.run([program, "replay", *cases * 3, *common, "--json", "-"], capture_output=True, check=True)
replays = [case for run in json.loads(replay.stdout)["runs"] for case in run["replays"]]
live = {case: statistics.median(r["seconds"] for r in replays if r["case_file"] == case) for case in cases}
median = sorted(cases, key=live.get)[len(cases) // 2]

with tempfile.TemporaryDirectory() as folder:
    script = subprocess.run([program, "export", median, *common], capture_output=True, check=True, text=True).stdout
    Path(folder, "case.py").write_text(script.replace("start_method='fork'", "start_method='spawn'"))
    fresh = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, f"{folder}/case.py"], capture_output=True, check=True)
        fresh.append(time.perf_counter() - start)

spawned = statistics.median(fresh)
print(f"{subject}, the median of {len(cases)} passing cases: {1e3 * live[median]:.0f} ms in live ranks")
print(f"the same case in spawned processes: {spawned:.1f} s, {spawned / live[median]:.0f} times as long")
