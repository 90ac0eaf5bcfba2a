"""Prints the models and routes of azure-mgmt-compute in the form of a Google discovery document.

The package is read as text, as it is installed without what it would import.
"""

import ast
import json
import re
import sysconfig
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

PACKAGE = Path(sysconfig.get_path("purelib")) / "azure/mgmt/compute"
SCALARS = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


def page_of(model: str) -> Schema:
    return {"properties": {"value": {"type": "array", "items": {"$ref": model}}, "nextLink": {"type": "string"}}}


BODIES: dict[str, Schema] = {
    "virtual_machines_create_or_update": {
        "request": {"$ref": "VirtualMachine"},
        "response": {"$ref": "VirtualMachine"},
    },
    "virtual_machines_get": {"response": {"$ref": "VirtualMachine"}},
    "virtual_machines_list": {"response": page_of("VirtualMachine")},
    "disks_list_by_resource_group": {"response": page_of("Disk")},
    "resource_skus_list": {"response": page_of("ResourceSku")},
    "virtual_machine_images_list": {"response": {"type": "array", "items": {"$ref": "VirtualMachineImageResource"}}},
}


def classes(file: str) -> list[ast.ClassDef]:
    return [node for node in ast.parse((PACKAGE / file).read_text()).body if isinstance(node, ast.ClassDef)]


def schema_of(annotation: ast.expr) -> Schema:
    if isinstance(annotation, ast.Constant):
        return {"$ref": str(annotation.value).removeprefix("_models.")}
    if not isinstance(annotation, ast.Subscript):
        return {"type": SCALARS.get(ast.unparse(annotation), "any")}
    last = annotation.slice.elts[-1] if isinstance(annotation.slice, ast.Tuple) else annotation.slice
    match ast.unparse(annotation.value):
        case "list":
            return {"type": "array", "items": schema_of(last)}
        case "dict":
            return {"additionalProperties": schema_of(last)}
        case "Literal":
            return {"type": "string"}
        case _:
            return schema_of(last)


def schemas() -> dict[str, Schema]:
    found: dict[str, Schema] = {}
    for enum in classes("models/_enums.py"):
        values = [ast.literal_eval(line.value) for line in enum.body if isinstance(line, ast.Assign)]
        found[enum.name] = {"type": "string", "enum": values}
    # This list is deprecated, and lacks every recent size.
    del found["VirtualMachineSizeTypes"]["enum"]
    for model in classes("models/_models.py"):
        fields = dict(found.get(ast.unparse(model.bases[0]), {}).get("properties", {}))
        for line in model.body:
            if isinstance(line, ast.AnnAssign) and isinstance(line.value, ast.Call):
                options = {word.arg: word.value for word in line.value.keywords}
                name = ast.literal_eval(options["name"]) if "name" in options else ast.unparse(line.target)
                read_only = "visibility" in options and ast.literal_eval(options["visibility"]) == ["read"]
                needed = not read_only and not ast.unparse(line.annotation).startswith("Optional")
                fields[name] = schema_of(line.annotation) | {"readOnly": read_only, "needed": needed}
        found[model.name] = {"properties": fields}
    return found


def methods() -> dict[str, Schema]:
    source = (PACKAGE / "operations/_operations.py").read_text()
    found = {}
    builders = r'^def build_(\w+)_request\((.*?)return HttpRequest\(method="(\w+)"'
    for name, body, verb in re.findall(builders, source, re.DOTALL | re.MULTILINE):
        parameters: dict[str, Schema] = {key: {} for key in re.findall(r'_params\["([^"]+)"\]', body)}
        parameters["api-version"] = {"enum": re.findall(r'"api-version", "([^"]+)"', body), "required": True}
        path = re.findall(r'_url = \(?\s*"/([^"]*)"', body)[0]
        found[name] = {"id": name, "httpMethod": verb, "path": path, "parameters": parameters} | BODIES.get(name, {})
    return found


print(json.dumps({"basePath": "/", "schemas": schemas(), "resources": {"all": {"methods": methods()}}}))
