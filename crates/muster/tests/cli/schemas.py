"""Holds the job and pool files of the examples and the docs against the schemas, as an editor would."""

import json
import re
import sys
from pathlib import Path

import jsonschema_rs
import yaml

root = Path(sys.argv[1])
job, pool = (jsonschema_rs.validator_for(json.loads((root / f"schemas/{k}.json").read_text())) for k in ("job", "pool"))

files = [(path, path.read_text()) for path in root.glob("examples/**/*.yaml")]
assert len(files) > 5
for page in ("jobs", "pools", "providers", "sweeps", "kubernetes", "ec2", "gce", "azure"):
    path = root / f"docs/{page}.md"
    blocks = re.findall(r"```yaml\n(.*?)```", path.read_text(), re.DOTALL)
    files += [(path, block) for block in blocks if re.search(r"^(name|command):", block, re.MULTILINE)]
for path, text in files:
    file = yaml.safe_load(text)
    errors = [error.message for error in (job if "command" in file else pool).iter_errors(file)]
    assert not errors, f"{path}: {errors}"

for schema, slip in [
    (job, "{command: a, retrys: 2}"),
    (job, "{command: a, cpus: [1]}"),
    (job, "{command: a, random: {samples: 2, lr: {loguniform: [1, 2]}}}"),
    (pool, "{max: 2}"),
    (pool, "{name: a, provider: {type: shh}}"),
    (pool, "{name: a, provider: {type: ssh, hosts: a, region: b}}"),
    (pool, "{name: a, prepare: [{run: a, every: 1s}]}"),
    (pool, "{name: a, shapes: [{cpu: 1}]}"),
]:
    assert not schema.is_valid(yaml.safe_load(slip)), slip
