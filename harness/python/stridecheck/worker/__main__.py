"""The commands that the stridecheck program runs: `python -u .../stridecheck/worker COMMAND`.

Each command imports its own modules, because most of them must answer without the seconds that PyTorch takes to load.
"""

import json
import sys
from pathlib import Path

# The worker is run as a folder, so it needs no PYTHONPATH. Python then puts that folder first on the path, where its
# modules would hide the subject's, so it is replaced by the folder that holds the package.
sys.path[0] = str(Path(__file__).resolve().parents[2])

USAGE = "usage: worker subjects | machine | meet | export | serve SETTINGS"


def main(arguments: list[str]) -> None:
    match arguments:
        case ["subjects"]:
            from stridecheck.worker.catalogue import built_in_rows

            print(json.dumps([row.for_driver() for row in built_in_rows()]))
        case ["machine"]:
            from stridecheck.worker.machine import inspect_machine

            print(json.dumps(inspect_machine()))
        case ["meet"]:
            from stridecheck.worker.meet import meet

            print(json.dumps(meet(json.load(sys.stdin))))
        case ["export"]:
            from stridecheck.worker.errors import Unexportable
            from stridecheck.worker.export.script import script_for

            try:
                sys.stdout.write(script_for(json.load(sys.stdin)))
            except Unexportable as problem:
                sys.exit(f"no script was written: {problem}")
        case ["serve", settings]:
            from stridecheck.worker.parent import serve

            serve(json.loads(settings))
        case _:
            sys.exit(USAGE)


if __name__ == "__main__":
    main(sys.argv[1:])
