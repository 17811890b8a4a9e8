"""The commands that the stridecheck program runs: `python -u .../stridecheck/worker COMMAND`.

Each command imports its own modules, because most of them must answer without the seconds that PyTorch takes to load.
"""

import importlib.util
import json
import sys
from pathlib import Path

USAGE = "usage: worker subjects | machine | meet | export | serve SETTINGS"


def import_own_package() -> None:
    """Imports `stridecheck` from its file, and adds no folder to the path.

    A wheel's folder also holds its own Python's PyTorch, which would hide that of a Python named with `--python`.
    """
    # Python puts the worker's folder first on the path, where its modules would hide the subject's.
    del sys.path[0]
    spec = importlib.util.spec_from_file_location("stridecheck", Path(__file__).resolve().parents[1] / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["stridecheck"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["stridecheck"])


def main(arguments: list[str]) -> None:
    from stridecheck import api
    from stridecheck.worker.bytecode import keep_bytecode

    api.is_in_worker = True
    keep_bytecode()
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
    import_own_package()
    main(sys.argv[1:])
