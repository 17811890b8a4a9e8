"""Installs conda-forge's packages in a new prefix: `python fetch_libraries.py PREFIX PACKAGE...`.

Wheel.cmake runs it for the C++ libraries that the system lacks.
"""

import asyncio
import shutil
import subprocess
import sys
from pathlib import Path

CHANNEL = "conda-forge"


def install_with_conda(conda: str, prefix: Path, packages: list[str]) -> None:
    options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "--channel", CHANNEL]
    if subprocess.run([conda, "create", *options, *packages], check=False).returncode != 0:
        sys.exit(f"{conda} could not install them")


async def install_with_rattler(prefix: Path, packages: list[str]) -> None:
    import rattler

    # The cache is in the build folder, so nothing stays behind on a machine that has no conda.
    cache = prefix.with_name("cache")
    gateway = rattler.Gateway(cache_dir=cache)
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], packages, gateway=gateway, virtual_packages=machine)
    await rattler.install(records, prefix, cache_dir=cache, show_progress=False)


def main(prefix: Path, packages: list[str]) -> None:
    # The user's own conda comes first, because it knows their mirrors and proxies.
    for name in ("micromamba", "mamba", "conda"):
        if conda := shutil.which(name):
            install_with_conda(conda, prefix, packages)
            return
    try:
        asyncio.run(install_with_rattler(prefix, packages))
    except ModuleNotFoundError:
        sys.exit(f"there is no micromamba, mamba or conda on PATH, and {sys.executable} has no py-rattler")
    except Exception as error:
        # Rattler's errors share no narrower base class.
        sys.exit(f"py-rattler could not install them from {CHANNEL}: {error}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
