"""The job file's JSON Schema, for editors."""

import json
from typing import Any

_SCALAR = {"type": ["string", "number", "boolean"]}
_PATH = {"type": "string", "minLength": 1, "description": "The path of a YAML or JSON file that holds them."}
_VARIABLE = {"type": "string", "pattern": r"\$\{[A-Za-z_]"}
_TYPES = {"Boolean": ["boolean", "noul"], "Choice": ["choice"], "Score": ["score"], "Tags": ["tags"]}
_CRITERIA_COUNTS = {"Choice": (2, 255), "Score": (2, 10), "Tags": (1, 1000)}

type Schema = dict[str, Any]


def schema() -> None:
    """Print the job file's JSON Schema, for editors."""
    from pipeline.job.schema import Job
    from pipeline.providers.registry import PROVIDERS

    document = Job.model_json_schema()
    keys, parts = document["properties"], document["$defs"]
    parts["ProviderSettings"]["properties"]["name"] = {"enum": list(PROVIDERS)}
    keys["provider"]["anyOf"][1] = {"enum": list(PROVIDERS)}
    _describe_questions(keys["questions"], parts)
    for name, part in [("Job", document), *parts.items()]:
        if name not in _TYPES:
            for field in part.get("properties", {}).values():
                _allow_variable(field)
    print(json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **document}, indent=1))


def _describe_questions(questions: Schema, parts: Schema) -> None:
    """Adds what the validators check and what the loader does, neither of which pydantic can see."""
    del questions["additionalProperties"]["discriminator"]
    _also(questions, _PATH)
    parts["Boolean"]["properties"]["criteria"]["propertyNames"] = {"enum": ["true", "false"]}
    for kind, (least, most) in _CRITERIA_COUNTS.items():
        criteria = parts[kind]["properties"]["criteria"]
        criteria.update(minItems=least, maxItems=most, minProperties=least, maxProperties=most)
        for form in criteria.get("anyOf", [criteria]):
            members = "items" if "items" in form else "additionalProperties"
            form[members] = {"anyOf": [_SCALAR, form[members]]}  # a level such as 1 or true is read as text
    for kind, names in _TYPES.items():
        parts[kind]["required"].append("type")
        parts[kind]["properties"]["type"] = {"enum": names}
        _also(parts[kind]["properties"]["criteria"], _PATH)


def _allow_variable(field: Schema) -> None:
    """`${NAME}` may stand for a number, a flag or a keyword. Free text takes it as it is."""
    forms = field.get("anyOf", [field])
    if any("enum" in form or form.get("type") in ("number", "integer", "boolean") for form in forms):
        _also(field, _VARIABLE)


def _also(field: Schema, form: Schema) -> None:
    """Lets the field have one more form."""
    if "anyOf" not in field:
        own = {key: field.pop(key) for key in list(field) if key not in ("title", "description", "default")}
        field["anyOf"] = [own]
    field["anyOf"].append(form)
