import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """Built from the source as it is now, whatever the install has made of it."""
    from stopwhen.engines.local import top_k

    library = tmp_path_factory.mktemp("top_k") / "libtop_k.so"
    flags = ["-O3", "-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    source = Path(top_k.__file__).with_suffix(".c")
    subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return top_k.CompiledTopK(library)
