"""Keeps the requests that schemathesis makes up harmless, and quick."""

import schemathesis

OWN_TOKEN = "the-fuzzer"
LONGEST_WAIT_MS = 5


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.path in ("/v1/pools", "/v1/jobs"):
        # The server refuses these values, so it starts no machine and calls no webhook.
        for key, refused in (("provider", {"type": "none"}), ("notify", "none")):
            if isinstance(case.body, dict):
                if case.body.get(key) is not None:
                    case.body[key] = refused
            elif key in repr(case.body):
                case.body = []

    name = str((case.path_parameters or {}).get("name"))
    if name == OWN_TOKEN:
        case.path_parameters["name"] = "another"
    # No list shows the node that has been removed.
    if case.path.startswith("/v1/nodes/") and name.isalnum():
        case.path_parameters["name"] = "a"

    wait = str((case.query or {}).get("wait_ms"))
    if wait.isascii() and wait.isdigit() and LONGEST_WAIT_MS < int(wait) < 2**64:
        case.query["wait_ms"] = LONGEST_WAIT_MS
