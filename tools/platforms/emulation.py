"""Python for Windows under Wine, and for Linux on Arm under qemu, on Debian for x86-64.

It needs micromamba, and these packages:
    apt-get install wine wine64 qemu-user libc6-arm64-cross libstdc++6-arm64-cross
"""

import os
import subprocess
import sys
import tomllib
from abc import ABC, abstractmethod
from pathlib import Path

import platformdirs

ROOT = Path(__file__).resolve().parents[2]
_VERSION = "3.12"  # the last for which chroma-hnswlib, which is hnswlib as a wheel, has one
_FOR_TESTS = ["chroma-hnswlib", "hypothesis", "pytest", "pytest-asyncio"]


def _requirements() -> list[str]:
    """Without hnswlib, which would need a compiler, or those for one system only."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [name for name in listed if ";" not in name and not name.startswith("hnswlib")]


class Emulated(ABC):
    conda_platform: str
    wheel_tags: tuple[str, ...]
    own_wheels: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.home = platformdirs.user_cache_path("tachiomdb-emulation") / self.conda_platform
        self.prefix, self.packages = self.home / "python", self.home / "packages"

    def install(self) -> None:
        wheels, stamp = [*_requirements(), *_FOR_TESTS, *self.own_wheels], self.home / "installed"
        if stamp.exists() and stamp.read_text() == repr(wheels):
            return
        systems = {"CONDA_OVERRIDE_GLIBC": "2.36", "CONDA_OVERRIDE_WIN": "10"}
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        create += [f"--prefix={self.prefix}", f"--platform={self.conda_platform}"]
        subprocess.run([*create, f"python={_VERSION}"], env=os.environ | systems, check=True)
        pip = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--upgrade",
            "--only-binary=:all:",
        ]
        pip += [f"--target={self.packages}", f"--python-version={_VERSION}"]
        subprocess.run([*pip, *(f"--platform={t}" for t in self.wheel_tags), *wheels], check=True)
        self._adapt()
        stamp.write_text(repr(wheels))

    def _adapt(self) -> None:  # noqa: B027
        """Whatever else the emulator needs after installing."""

    @abstractmethod
    def _launcher(self) -> tuple[list[str], dict[str, str]]:
        """The command that starts Python, and its variables."""

    def python(self, *arguments: str | Path) -> None:
        command, variables = self._launcher()
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("OPENBLAS", "PYTHON"))
        }
        environment = inherited | {"OPENBLAS_NUM_THREADS": "1"} | variables
        # Through a pipe, since Wine cannot hand on every kind of standard stream.
        with subprocess.Popen(
            [*command, *arguments],
            cwd=ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            for line in process.stdout or ():
                print(line.decode(errors="replace").rstrip(), flush=True)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)


class Arm(Emulated):
    conda_platform = "linux-aarch64"
    wheel_tags = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")

    def _launcher(self) -> tuple[list[str], dict[str, str]]:
        qemu = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"]
        variables = {"PYTHONPATH": f"{ROOT}:{self.packages}"}
        return [*qemu, str(self.prefix / "bin" / f"python{_VERSION}")], variables


class Windows(Emulated):
    conda_platform = "win-64"
    wheel_tags = ("win_amd64",)
    own_wheels = ("colorama", "pywin32")

    def _adapt(self) -> None:
        (self.prefix / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)  # it crashes Wine 8
        variables = os.environ | self._launcher()[1]
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=variables, capture_output=True)

    def _launcher(self) -> tuple[list[str], dict[str, str]]:
        folders = [ROOT, self.packages, self.packages / "win32", self.packages / "win32" / "lib"]
        variables = {
            "PYTHONPATH": ";".join(f"Z:{folder}" for folder in folders),
            "WINEPATH": f"Z:{self.packages / 'pywin32_system32'}",
            "WINEPREFIX": str(self.home / "wine"),
            "WINEDEBUG": "-all",
            # Python's own C library, and no debugger that would wait for a click after a crash.
            "WINEDLLOVERRIDES": "ucrtbase=n,b;winedbg.exe=d",
        }
        return ["wine", str(self.prefix / "python.exe")], variables
