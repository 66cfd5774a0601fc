"""Gives the slim install the main project's metadata, less llama.cpp."""

from pathlib import Path

from hatchling.metadata.core import ProjectMetadata
from hatchling.metadata.plugin.interface import MetadataHookInterface
from hatchling.plugin.manager import PluginManager


class WithoutLlamaCpp(MetadataHookInterface):
    def update(self, metadata):
        main = ProjectMetadata(str(Path(self.root).parent), PluginManager())
        project = main.config["project"] | {"version": main.version}
        project["dependencies"] = [
            each for each in project["dependencies"] if not each.startswith("llama-cpp-python")
        ]
        metadata.update({name: project[name] for name in metadata["dynamic"]})
