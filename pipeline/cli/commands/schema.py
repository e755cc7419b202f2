"""The job file's JSON Schema, for editors."""

import json
from typing import Any

_SCALAR = {"type": ["string", "number", "boolean"]}


def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    from pipeline.job.schema import Job
    from pipeline.providers.registry import PROVIDERS

    document = Job.model_json_schema()
    parts = document["$defs"]
    providers = {"enum": list(PROVIDERS)}
    parts["ProviderSettings"]["properties"]["name"] = document["properties"]["provider"]["anyOf"][1] = providers
    del document["properties"]["questions"]["additionalProperties"]["discriminator"]
    for kind, names in {"Boolean": ["boolean", "noul"], "Choice": ["choice"], "Score": ["score"]}.items():
        parts[kind]["required"].append("type")
        parts[kind]["properties"]["type"] = {"enum": names}
    # What the validators check, and what the loader does: it reads a level such as 1 or true as text.
    parts["Boolean"]["properties"]["criteria"]["propertyNames"] = {"enum": ["true", "false"]}
    _bound(parts["Choice"]["properties"]["criteria"], 255)
    _bound(parts["Score"]["properties"]["criteria"], 10)
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **document}, indent=1))


def _bound(criteria: dict[str, Any], most: int) -> None:
    criteria.update(minItems=2, maxItems=most, minProperties=2, maxProperties=most)
    for form in criteria.get("anyOf", [criteria]):
        members = "items" if "items" in form else "additionalProperties"
        form[members] = {"anyOf": [_SCALAR, form[members]]}
