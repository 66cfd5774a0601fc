"""GGUF naming conventions: shards, quantizations, and the sidecar files beside a model."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from stopwhen.errors import ModelError

_SHARD = re.compile(r"-\d{5}-of-(\d{5})(\.gguf)$", re.IGNORECASE)
_DRAFT = "(mtp|eagle3|dflash|dspark)"
#: Files that are not models: projectors, importance matrices (which name no quantization), draft
#: models for speculative decoding, and macOS's metadata.
_SIDECAR = re.compile(
    rf"mmproj|^(?!.*(q\d|f16|f32|fp\d)).*imatrix|^imatrix|\.imatrix\.gguf$|^{_DRAFT}[-_.]|^\._",
    re.IGNORECASE,
)
#: These words further on mark a draft, or a whole model that was trained with one.
_PERHAPS_DRAFT = re.compile(rf"(^|[-_./]){_DRAFT}[-_./]", re.IGNORECASE)
#: Words for another recipe of the same quantization of the same model.
_RECIPE = re.compile(r"[-_.](ud|i1|imat|imatrix)(?=[-_.])", re.IGNORECASE)
#: What is taken, in this order, when several files are offered and none is asked for.
_PREFERRED = ("Q4_K_M", "Q8_0", "Q4_0")


def shards_of(name: str) -> list[str]:
    """Return the names of all the shards of a split file, in order; or just the name."""
    match = _SHARD.search(name)
    if not match:
        return [name]
    stem, (total, suffix) = name[: match.start()], match.groups()
    return [f"{stem}-{shard:05}-of-{total}{suffix}" for shard in range(1, max(int(total), 1) + 1)]


def is_sidecar(name: str) -> bool:
    return bool(_SIDECAR.search(PurePosixPath(name).name))


def choose(names: Iterable[str], tag: str, *, source: str) -> str | None:
    """Pick the model that ``tag`` names, a quantization or a file, and return its first shard.

    Returns:
        None if there is no GGUF model among the names.

    Raises:
        ModelError: No model fits, or several do.
    """
    files = sorted({shards_of(name)[0] for name in names if name.lower().endswith(".gguf")})
    if shards_of(tag)[0] in files:
        return shards_of(tag)[0]
    models = [name for name in files if not is_sidecar(name)]
    if not models:
        return None
    certain = [name for name in models if not _PERHAPS_DRAFT.search(name)] or models
    if tag:
        # To llama.cpp, the word in lower case is a draft's, and in capitals a whole model's.
        likely = [name for name in models if not re.search(f"{_DRAFT}-", name)]
        fitting = _fitting(certain, tag) or _fitting(likely, tag)
    else:
        fitting = next(filter(None, (_fitting(certain, each) for each in _PREFERRED)), certain)
    if fitting:
        plainest = min(fitting, key=_plainness)
        if all(_is_variant(name, plainest) for name in fitting):
            return plainest
    problem = "several GGUF files" if fitting else "no GGUF file"
    raise ModelError(
        f"{source} has {problem}{f' for :{tag}' if tag else ''}. After a colon, give the "
        f"quantization or the name of one of these: {', '.join(fitting or models)}"
    )


def _plainness(name: str) -> tuple[int, bool, int]:
    return name.count("/"), bool(_RECIPE.search(name)), len(name)


def _is_variant(name: str, of: str) -> bool:
    """Whether a file is the same model: in shards, by another recipe, or in a deeper folder."""
    path, other = (PurePosixPath(_RECIPE.sub("", _SHARD.sub(".gguf", each))) for each in (name, of))
    return path.name == other.name and other.parent in path.parents


def _fitting(models: list[str], tag: str) -> list[str]:
    """Try the strictest reading first, so that Q6_K is not confused with Q6_K_L."""
    word = re.escape(shards_of(tag)[0])
    ending = r"(-\d{5}-of-\d{5})?\.gguf$"
    for pattern in (rf"^{word}$", rf"(^|[-._/]){word}{ending}", rf"(^|[-./]){word}([-./]|$)"):
        if found := [name for name in models if re.search(pattern, name, re.IGNORECASE)]:
            return found
    return []
