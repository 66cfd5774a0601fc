import json
import re

from stopwhen.server.openapi import components


def test_every_reference_leads_to_a_component():
    references = set(re.findall(r'"\$ref": "(.*?)"', json.dumps(components())))
    assert references
    assert references <= {f"#/components/schemas/{name}" for name in components()}
