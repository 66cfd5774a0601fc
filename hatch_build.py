"""Compiles `top_k.c` into the package. Without a C compiler, numpy does that work instead."""

import os
import shlex
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags

FOLDER = "stopwhen/engines/local"
LIBRARY = "libtop_k.so"


class CompileTopK(BuildHookInterface):
    def initialize(self, version, build_data):
        sources = Path(self.root, "src", FOLDER)
        self._scratch = TemporaryDirectory()
        library = Path(sources if version == "editable" else self._scratch.name, LIBRARY)
        library.unlink(missing_ok=True)  # One from an older source must not outlive a failure.
        compiler = shlex.split(os.environ.get("CC") or "cc")
        command = [*compiler, "-O3", "-shared", "-fPIC", "-o", library, sources / "top_k.c"]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"top_k.c is not compiled, so sampling is slower: {error}")
            return
        if version != "editable":
            # It is loaded with ctypes, so it suits every Python, but only this machine's libc.
            platform = next(tag for tag in platform_tags() if not tag.startswith(("many", "musl")))
            build_data["force_include"][str(library)] = f"{FOLDER}/{LIBRARY}"
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
