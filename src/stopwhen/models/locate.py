"""`find_gguf`, which resolves a file, a folder or a hub repository to a GGUF file."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from stopwhen.errors import ModelError
from stopwhen.models.cache import Entry
from stopwhen.models.gguf_header import check_whole
from stopwhen.models.gguf_names import choose, is_sidecar, shards_of

if TYPE_CHECKING:
    from stopwhen.models.hub import Repository

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_CONVERTED_TO = "Q8_0"


def find_gguf(model: str | os.PathLike[str]) -> Path:
    """Return the GGUF file for a model, downloading and converting it the first time.

    Args:
        model: A GGUF file, a folder or a hub repository. The last two hold GGUF files, of which
            ``name:Q4_K_M`` picks one, or Llama-architecture safetensors. Anything on disk comes
            before a repository of the same name.

    Returns:
        The file, or the first shard of a split one.

    Raises:
        ModelError: The model is missing, gated or broken, or cannot be converted faithfully.
    """
    name = os.fspath(model)
    if not name.strip():
        raise ModelError(f"the model's name is empty; try {DEFAULT_MODEL}")
    base, tag = name.rsplit(":", 1) if ":" in name else (name, "")
    try:
        path = Path(name).expanduser()
        if path.is_file():
            return _checked(path.absolute())[0]
        if path.is_dir():
            return _from_folder(path.resolve(), "")
        if base and (folder := Path(base).expanduser()).is_dir():
            return _from_folder(folder.resolve(), tag)
    except (OSError, RuntimeError) as error:
        raise ModelError(f"could not read {name}: {error}") from error
    if _HUB_NAME.fullmatch(base) and not (base.endswith(".gguf") and Path(base).parent.is_dir()):
        return Entry(f"{base}:{tag}" if tag else base).find_or_make(
            lambda into: _from_hub(base, tag, into),
            # An entry from an earlier release may list a draft model in place of the model.
            lambda path: (
                not is_sidecar(path.name)
                or tag.endswith(path.name)
                or path == _target(path.parent, base)
            ),
        )
    raise ModelError(
        f"there is no file or folder {name}. A model is a .gguf file, a folder, "
        f"or a hub repository such as {DEFAULT_MODEL}"
    )


def _from_folder(folder: Path, tag: str) -> Path:
    found = [*folder.glob("*"), *folder.glob("*/*.gguf"), *folder.glob("*/*/*.gguf")]
    files = sorted(path for path in found if path.is_file())
    names = [path.relative_to(folder).as_posix() for path in files]
    if chosen := choose(names, tag, source=str(folder)):
        return _checked(folder / chosen)[0]
    _check_convertible(names, tag, source=str(folder))

    def make(into: Path) -> list[Path]:
        from stopwhen.models.convert import Checkpoint

        return [Checkpoint(folder, folder.name).convert(_target(into, folder.name))]

    return Entry(str(folder), _stamp(files)).find_or_make(make)


def _from_hub(repository: str, tag: str, into: Path) -> list[Path]:
    from stopwhen.models.hub import Repository

    hub = Repository(repository)
    try:
        return _from_repository(hub, repository, tag, into)
    except ModelError as error:
        if hub.unreachable:
            raise ModelError(f"{hub.unreachable}. What is cached will not do: {error}") from error
        raise


def _from_repository(hub: Repository, repository: str, tag: str, into: Path) -> list[Path]:
    if chosen := choose(hub.files, tag, source=repository):
        return _checked(hub.download(shards_of(chosen)) / chosen)
    _check_convertible(hub.files, tag, source=repository)

    from stopwhen.models.convert import DESCRIPTION_FILES, Checkpoint

    # The small files come first, so that a model is refused before its weights are downloaded.
    checkpoint = Checkpoint(hub.download(DESCRIPTION_FILES), repository)
    hub.download(checkpoint.weight_files)
    return [checkpoint.convert(_target(into, repository))]


def _checked(path: Path) -> list[Path]:
    """Return every shard of the model that ``path`` belongs to, having found each one whole."""
    shards = [path.with_name(name) for name in shards_of(path.name)]
    for shard in shards:
        check_whole(shard)
    return shards


def _check_convertible(names: list[str], tag: str, *, source: str) -> None:
    if not any(name.endswith(".safetensors") for name in names):
        raise ModelError(
            f"{source} holds neither GGUF nor safetensors weights. "
            'For other formats, use engine="transformers"'
        )
    if tag and tag.upper() != _CONVERTED_TO:
        raise ModelError(
            f"{source} holds no GGUF files for :{tag} to pick from. "
            f"Leave :{tag} out to have it converted to {_CONVERTED_TO}, or name a GGUF repository"
        )


def _target(folder: Path, name: str) -> Path:
    return folder / f"{Path(name).name}-{_CONVERTED_TO}.gguf"


def _stamp(files: list[Path]) -> str:
    """Sum up the files that a conversion reads, without reading gigabytes at every start."""
    read = [path for path in files if path.suffix in (".json", ".jinja", ".safetensors")]
    facts = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in read]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
