"""Makes the installed Ray's calls to the outside inert, without importing it. It fails if one is not where it was."""

import ast
import sys
from importlib.metadata import distribution

VERSION = "2.61.0"
OWN_ADDRESS = "node_ip_address_from_perspective"
# The file, the function, and the one statement that becomes its body.
CALLS = [
    ("ray/_common/usage/usage_lib.py", "get_cloud_from_metadata_requests", "return 'unknown'"),
    ("ray/_common/usage/usage_lib.py", "report_usage_data", "return None"),
    ("ray/_private/accelerators/tpu.py", "_get_tpu_metadata", "return None"),
    ("ray/_common/network_utils.py", OWN_ADDRESS, "return __import__('os').environ['OWN_ADDRESS']"),
]


def define_own_address(tree):
    """Ray imports that one from its compiled module."""
    for imports in [node for node in tree.body if isinstance(node, ast.ImportFrom)]:
        if any(alias.name == OWN_ADDRESS for alias in imports.names):
            imports.names = [alias for alias in imports.names if alias.name != OWN_ADDRESS]
            tree.body += ast.parse(f"def {OWN_ADDRESS}(address=None): pass").body


ray = distribution("ray")
if ray.version != VERSION:
    sys.exit(f"this is Ray {ray.version}; look for its calls to the outside, which are known only for {VERSION}")
for file, name, statement in CALLS:
    path = ray.locate_file(file)
    tree = ast.parse(path.read_text())
    if name == OWN_ADDRESS:
        define_own_address(tree)
    found = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name]
    if len(found) != 1:
        sys.exit(f"{file} defines {name} {len(found)} times")
    found[0].body = ast.parse(statement).body
    if (inert := ast.unparse(tree)) != path.read_text():
        draft = path.with_suffix(".draft")
        draft.write_text(inert)
        draft.replace(path)
