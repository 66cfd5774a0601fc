"""Model lookup: finding, downloading and converting the GGUF file for a model's name.

Finding a model that is already here takes the standard library alone. The hub client and the
converter, with numpy, are imported when there is work for them.
"""

from stopwhen.models.cache import cache_folder
from stopwhen.models.locate import DEFAULT_MODEL, find_gguf

__all__ = ["DEFAULT_MODEL", "cache_folder", "find_gguf"]
