"""A kind of contract for import-linter. pyproject.toml has the contracts themselves."""

import sys
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output

SOURCE = Path(__file__).parent.parent / "src"


class StandardLibraryOnly(Contract):
    """Importing `packages` loads nothing but the standard library and what is `provided`.

    An import inside a function, or under `TYPE_CHECKING`, does not count.
    """

    packages = fields.ListField(subfield=fields.StringField())
    provided = fields.ListField(subfield=fields.StringField(), required=False)

    def check(self, graph, verbose):
        allowed = {*sys.stdlib_module_names, *(self.provided or ())}
        loaded = [each for name in self.packages for each in (name, *graph.find_descendants(name))]
        faults = []
        for module in loaded:
            package = module.rpartition(".")[0] or module
            for imported in (package, *_imported_at_top(graph, module)):
                if imported.partition(".")[0] != "stopwhen":
                    faults += [] if imported in allowed else [f"{module} imports {imported}"]
                elif imported not in loaded:
                    loaded.append(imported)
        return ContractCheck(kept=not faults, metadata={"faults": faults})

    def render_broken_contract(self, check):
        for fault in check.metadata["faults"]:
            output.print_error(fault)


def _imported_at_top(graph, module):
    path = SOURCE.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    lines = path.read_text(encoding="utf-8").splitlines()
    for imported in graph.find_modules_directly_imported_by(module):
        places = graph.get_import_details(importer=module, imported=imported)
        if any(not lines[place["line_number"] - 1].startswith(" ") for place in places):
            yield imported
