"""A client that lists and downloads a Hugging Face repository, through the hub's own cache."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, constants, errors, hf_hub_download
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from stopwhen.errors import ModelError

_LISTING_SECONDS = 30


class Repository:
    """The latest commit of a repository or, with the hub out of reach, what is cached of it.

    Attributes:
        files: The names of its files.
        unreachable: Why the hub was not used, if it was not.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._commit: str | None = None
        self._cached: Path | None = None
        self.unreachable: ModelError | None = None
        try:
            info = HfApi().model_info(name, timeout=_LISTING_SECONDS)
        except Exception as error:  # The hub client's HTTP library changes between releases.
            self.unreachable = _explain(name, error)
            self._cached = _cached_snapshot(name)
            if self._cached is None:
                raise self.unreachable from error
            found = self._cached.rglob("*")
            self.files = [path.relative_to(self._cached).as_posix() for path in found]
        else:
            self._commit = info.sha
            self.files = [sibling.rfilename for sibling in info.siblings or ()]

    def download(self, names: Sequence[str]) -> Path:
        """Fetch those of the files that exist, and return the folder that holds them."""
        if self._cached:
            return self._cached
        folder = None
        for name in names:
            if name in self.files:
                try:
                    with _bars_on_a_terminal():
                        path = hf_hub_download(self._name, name, revision=self._commit)
                except Exception as error:
                    raise _explain(self._name, error) from error
                folder = Path(path).parents[name.count("/")]
        if folder is None:
            raise ModelError(f"{self._name} is incomplete: it has none of {', '.join(names)}")
        return folder.absolute()


def _cached_snapshot(name: str) -> Path | None:
    """Return the snapshot that was fetched last, however few of the files it holds."""
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    return max(snapshots.absolute().glob("*"), key=lambda path: path.stat().st_mtime, default=None)


@contextmanager
def _bars_on_a_terminal() -> Iterator[None]:
    if sys.stderr.isatty() or are_progress_bars_disabled():
        yield
        return
    disable_progress_bars()
    try:
        yield
    finally:
        enable_progress_bars()


def _explain(name: str, error: Exception) -> ModelError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return ModelError(
            f"{name} is gated: accept its terms at https://huggingface.co/{name}, "
            "then set HF_TOKEN or run `hf auth login`"
        )
    if isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
        return ModelError(
            f"{name} is not a file or a folder, and the hub offers no such model. Check the "
            "spelling; for a private model, set HF_TOKEN or run `hf auth login`"
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return ModelError(f"{name} has not been downloaded, and HF_HUB_OFFLINE is set")
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    return ModelError(f"could not download {name}: {reason}")
