"""Builds libslabd into the extension, and the daemon and slabctl into the package."""
import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
# What the build needs from outside this folder. An sdist has a copy of it, in "project".
PROJECT_FILES = ["LICENSE", "Makefile", "client/cli", "client/include", "client/lib", "daemon", "proto"]
ROOT = HERE / "project" if (HERE / "project").is_dir() else HERE.parent.parent
PROGRAMS = ["slabd", "slabctl"]
# With copies of these, a wheel needs only glibc and libsystemd, which every Debian system has.
CARRIED_LIBRARIES = re.compile(r"\b(lib(?:jansson|event_core|inih|ncurses|tinfo)\S*) => (/\S+)")
HAS_STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


class BuildWithProject(build_ext):  # type: ignore[misc]
    def get_ext_filename(self, fullname: str) -> str:
        """From 3.15 the usual name has the platform in it, which older Pythons do not look for."""
        usual: str = super().get_ext_filename(fullname)
        return re.sub(r"\.abi3.*", ".abi3.so", usual)

    def build_extension(self, ext: Extension) -> None:
        build = Path(self.build_temp, "project").resolve()
        targets = [build / name for name in [*PROGRAMS, "libslabd-internal.a"]]
        linking = "LDFLAGS=-s -Wl,--disable-new-dtags,-rpath,'$$ORIGIN'"
        subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "-C", ROOT, f"BUILD={build}", "SANITIZE=",
                        linking, *targets], env=os.environ | {"MAKEFLAGS": ""}, check=True)
        ext.extra_link_args += [str(targets[-1]), "-ljansson", "-Wl,-rpath,$ORIGIN/bin",
                                "-Wl,--exclude-libs,ALL,-z,nodelete"]
        self.force = True
        super().build_extension(ext)

        directory = Path(self.get_ext_fullpath(ext.name)).parent / "bin"
        directory.mkdir(exist_ok=True)
        for program in PROGRAMS:
            shutil.copy(build / program, directory)
            needed = subprocess.check_output(["ldd", build / program], text=True)
            for name, path in CARRIED_LIBRARIES.findall(needed):
                shutil.copy(path, directory / name)


class SdistWithProject(sdist):  # type: ignore[misc]
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, [*files, *(path.name for path in HERE.glob("*.h"))])
        for name in PROJECT_FILES:
            copy = Path(base_dir, "project", name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, copy)
            else:
                shutil.copy(ROOT / name, copy)


setup(
    cmdclass={"build_ext": BuildWithProject, "sdist": SdistWithProject},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if HAS_STABLE_ABI else {},
    ext_modules=[Extension(
        "slabd._native",
        sources=sorted(path.name for path in HERE.glob("*.c")),
        include_dirs=[str(ROOT), str(ROOT / "client/include")],
        extra_compile_args=["-std=gnu11", "-D_GNU_SOURCE", "-fvisibility=hidden"],
        py_limited_api=HAS_STABLE_ABI,
    )],
)
