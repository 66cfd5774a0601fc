"""Gives the slim install the main project's metadata and sources, less all that is compiled."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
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


class Sources(BuildHookInterface):
    def initialize(self, version, build_data):
        sources = Path(self.root).parent / "src"
        for path in (sources / "stopwhen").rglob("*"):
            if path.is_file() and path.suffix not in (".so", ".pyc"):
                build_data["force_include"][str(path)] = path.relative_to(sources).as_posix()
