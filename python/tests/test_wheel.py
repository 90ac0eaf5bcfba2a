import os
import shutil
import subprocess
import sys

from clusters import PATIENCE, REPOSITORY, require

DEPENDENCIES = REPOSITORY / "target/tools/wheels"
# Cargo needs the real home and path, which a test's cluster replaces.
OUTSIDE = dict(os.environ)
SCRIPT = """
import importlib.resources, muster

assert importlib.resources.files("muster").joinpath("py.typed").is_file()
print(muster.__file__)
print(muster.Client().submit(command=["/bin/echo", "{{index}}"], array="1-10").wait().logs().split()[-1].decode())
with muster.Executor() as executor:
    print(list(executor.map(lambda number: number**2, range(4))))
"""


def crates(*scope):
    tree = ["cargo", "tree", "--offline", "--locked", "--prefix", "none", "--format", "{p} {f}", *scope]
    return set(subprocess.check_output(tree, cwd=REPOSITORY, env=OUTSIDE, text=True).replace(" (*)", "").splitlines())


def test_the_wheel_is_all_that_a_clean_environment_needs(cluster):
    require(any(DEPENDENCIES.glob("*.whl")), "it needs target/tools/wheels")
    other_features = crates("--package", "muster", "--edges", "no-dev") - crates("--workspace")
    assert not other_features, "these would be compiled twice; give `muster` the features that the workspace has"
    tools, venv, wheels = os.path.dirname(sys.executable), cluster.root / "venv", cluster.root / "wheels"
    # What the other tests have compiled is used again, while maturin moves the binary about in a folder of its own.
    folders = {"CARGO_BUILD_BUILD_DIR": str(REPOSITORY / "target"), "CARGO_TARGET_DIR": str(cluster.root / "target")}
    flags = ["--profile", "dev", "--offline", "--compression-method", "stored", "--out", wheels]
    subprocess.run([f"{tools}/maturin", "build", *flags], cwd=REPOSITORY, env={**OUTSIDE, **folders}, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = ["install", "--quiet", "--no-index", "--find-links", DEPENDENCIES, *wheels.glob("muster_cluster-*.whl")]
    subprocess.run([sys.executable, "-m", "pip", "--python", venv / "bin/python", *install], check=True)
    shutil.copy(REPOSITORY / "examples/python/primes.py", ".")

    def run(*words):
        return subprocess.check_output(words, env={**cluster.env, "PATH": "/nowhere"}, text=True, timeout=PATIENCE)

    package, *printed = run(venv / "bin/python", "-c", SCRIPT).splitlines()
    assert package.startswith(str(venv))
    assert printed == ["10", "[0, 1, 4, 9]"]
    assert run(venv / "bin/python", "primes.py") == "there are 9,592 primes below 100,000\n"
    assert run(venv / "bin/muster", "logs", "1", "--task", "3") == "3\n"
    for large in (venv, wheels, cluster.root / "target"):
        shutil.rmtree(large)
