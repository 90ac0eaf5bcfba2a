import io
import math
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from clusters import PATIENCE, wait_for

import muster


def test_an_array_runs_and_its_logs_come_by_index(client):
    job = client.submit(command=["echo", "{{index}}"], array="1-10").wait()

    assert job.state == "succeeded"
    assert job.logs() == "".join(f"{index}\n" for index in range(1, 11)).encode()
    assert job.logs(7) == b"7\n"
    assert sorted(job.follow()) == sorted(job.logs().splitlines(keepends=True))
    assert client.job(job.id).info()["tasks"]["succeeded"] == 10
    assert job.id in [listed.id for listed in client.jobs("succeeded")]


def test_python_values_become_keys(client):
    text = "007 '\"\\ \t\n\x7f\x85\u2028 é 🙂 # $(no)"
    first = client.submit("true")
    keys = {"cpus": 0.5, "timeout": timedelta(minutes=1), "after": first, "labels": {"disk": "ssd"}, "pool": None}
    job = client.submit([Path("printenv"), "TEXT"], array=range(9, 0, -4), env={"TEXT": text}, **keys).wait()

    assert [task["index"] for task in job.tasks()] == [1, 5, 9]
    assert job.logs(5).decode() == text + "\n"
    assert job.info()["spec"]["after"] == [first.id]


def test_each_takes_files_lines_and_rows(client):
    Path("rows.csv").write_text("n,word\n007,a b\n")
    lines = ["a\nb", "", "🙂"]

    assert client.submit("echo {{n}} {{word}}", each=Path("rows.csv")).wait().logs() == b"007 a b\n"
    assert client.submit(["printf", "<%s>", "{{line}}"], each=iter(lines)).wait().logs() == "<a\nb><><🙂>".encode()
    assert client.submit("echo {{lr}}", each=[{"lr": 0.1}, {"lr": 2}]).wait().logs() == b"0.1\n2\n"


def test_rows_may_be_larger_than_a_job_file_and_a_page(client):
    rows = [{"text": f"{index:05}" * 1000} for index in range(1500)]
    job = client.submit("true", each=rows, pool="nowhere")

    assert [task["params"] for task in job.tasks()] == rows
    assert [row["params"] for row in job.results()] == rows


def test_an_upload_goes_out_and_outputs_come_back(client):
    Path("source").mkdir()
    for name, text in {"in.txt": "abc", "secret": "no", ".gitignore": "secret"}.items():
        Path("source", name).write_text(text)
    job = client.submit(
        "test ! -e secret && tr a-z A-Z <in.txt >out.txt", upload="source", outputs="out.txt", array="3"
    )

    assert job.wait().fetch("results") == {"tasks": 1, "files": 1, "bytes": 3}
    assert Path("results/3/out.txt").read_text() == "ABC"
    with pytest.raises(muster.InvalidRequest, match="has no `outputs`"):
        client.submit("true").fetch("results")


def test_a_sweep_gives_results_and_series(client):
    report = """printf '{"loss": Infinity}\\n{"loss": %s, "note": "ok"}\\n' {{lr}} >>"$MUSTER_METRICS_FILE" """
    job = client.submit(report, grid={"lr": (0.5, 2)}).wait()

    assert [(row["index"], row["params"], row["metrics"]) for row in job.results()] == [
        (0, {"lr": "0.5"}, {"loss": 0.5, "note": "ok"}),
        (1, {"lr": "2"}, {"loss": 2, "note": "ok"}),
    ]
    assert [point["loss"] for point in job.metrics(1)] == [math.inf, 2]


def test_logs_are_exact(client):
    data = bytes(range(256)) * 20_000
    Path("data").write_bytes(data)
    job = client.submit(f"cat '{Path.cwd()}/data'; printf '\\377' >&2", array="0-1").wait()

    assert job.logs(1) == data
    assert job.logs() == data * 2
    assert job.logs(stream="stderr") == b"\xff\xff"


def test_follow_is_live_and_goes_through_every_attempt(client, gate):
    job = client.submit(f'echo "try $MUSTER_ATTEMPT"; {gate.script}; test "$MUSTER_ATTEMPT" = 2', retries=1)
    output = job.follow()

    assert next(output) == b"try 1\n" == job.logs()
    gate.open()
    assert b"".join(output) == b"try 2\n" == job.logs()
    assert job.logs(attempt=1) == b"try 1\n"


def test_a_failure_carries_its_cause_and_can_be_retried(client, gate):
    job = client.submit(
        f"test {{{{index}}}} != 2 || test -e '{gate.path}' || {{ echo no gate >&2; exit 7; }}", array="1-3"
    )

    with pytest.raises(muster.JobFailed, match=r"(?s)task 2 on a.*7.*\| no gate") as caught:
        job.wait()
    assert caught.value.job is job.wait(check=False)
    assert [(task["index"], task["attempts"][-1]["exit_code"]) for task in job.tasks("failed")] == [(2, 7)]
    gate.open()
    assert job.retry().wait().state == "succeeded"


def test_a_timeout_leaves_the_job_and_cancel_ends_it(client, gate, monkeypatch):
    monkeypatch.setattr("muster._job.ONE_LOOK_SECONDS", PATIENCE)
    job = client.submit(gate.script)
    wait_for("the task", lambda: job.tasks("running"))

    for timeout in (0, timedelta(milliseconds=50)):
        with pytest.raises(TimeoutError, match="has not ended.*running"):
            job.wait(timeout)
    job.cancel()
    assert job.wait(check=False).state == "canceled"
    job.cancel()
    with pytest.raises(muster.Conflict, match="has already ended"):
        job.hold()


def test_a_held_job_hangs_nothing(client, gate):
    job = client.submit("echo done", after=client.submit(gate.script))
    job.hold()

    with pytest.raises(muster.JobHeld, match="held"):
        job.wait(check=False)
    with pytest.raises(muster.JobHeld, match="held"):
        list(job.follow())
    job.resume()
    gate.open()
    assert job.wait().logs() == b"done\n"


def test_a_wait_says_once_why_nothing_happens(client, caplog, monkeypatch):
    monkeypatch.setattr("muster._watch.PATIENCE_SECONDS", 0)
    monkeypatch.setattr("muster._job.LOOK_AGAIN_SECONDS", 0.02)
    job = client.submit("true", cpus=999)
    looks = []
    monkeypatch.setattr("muster._watch.Bar.draw", lambda _, info: looks.append(info["reason"]))

    with ThreadPoolExecutor() as threads:
        threads.submit(job.wait, PATIENCE)
        wait_for("several looks at a reason", lambda: len(list(filter(None, looks))) > 3)
        job.cancel()
    assert ["999" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("place", ["pipe", "terminal", "notebook"])
def test_the_bar_is_drawn_where_a_person_sees_it(client, monkeypatch, place):
    screen = io.StringIO()
    screen.isatty = lambda: place == "terminal"
    monkeypatch.setattr(sys, "stderr", screen)
    if place == "notebook":
        shell = types.SimpleNamespace(kernel=object(), config={})
        monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))

    client.submit("true", array="1-5").wait()

    assert screen.getvalue() == "" if place == "pipe" else "5/5" in screen.getvalue()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"retrys": 1}, '^unknown key "retrys"; the nearest valid key is `retries`'),
        ({"cpus": "many"}, "^cpus: "),
        ({"command": None}, "no command"),
        ({"command": ["echo", b"bytes"]}, "^command: .* bytes"),
        ({"command": ["echo", "\udcff"]}, "UTF-8"),
        ({"array": range(0)}, "no tasks"),
        ({"array": 10}, r"give range\(10\) for 10 tasks"),
        ({"each": [{"lr": 1}, {"seed": 2, "lr": float("nan")}]}, "each: row 1, column 'lr': a job cannot hold NaN"),
        ({"grid": {"lr": [float("inf")]}}, "grid: a job cannot hold NaN or an infinity"),
        ({"each": []}, "no tasks"),
        ({"each": 5}, "a file or a list"),
        ({"each": [{"a": 1}, {"b": 2}]}, "^each:2: "),
        ({"each": "-"}, "cannot read the each file"),
        ({"upload": "missing"}, "cannot upload missing"),
    ],
)
def test_bad_input_names_its_cause_and_makes_no_job(client, keys, message):
    before = len(client.jobs())
    with pytest.raises(muster.InvalidRequest, match=message):
        client.submit(**{"command": "true", **keys})
    assert len(client.jobs()) == before


def test_what_is_missing_is_not_found(client):
    with pytest.raises(muster.NotFound, match="there is no job 99999"):
        client.job(99999)
    with pytest.raises(muster.NotFound, match="has no task 5"):
        client.submit("true").logs(5)


def test_a_secret_reaches_the_jobs_that_name_it(client):
    client.set_secret("FROM_PYTHON", "two\nlines\n")
    assert [(secret["name"], secret["author"]) for secret in client.secrets()] == [("FROM_PYTHON", "admin")]
    client.submit('test "$FROM_PYTHON" = "two\nlines\n"', secrets=["FROM_PYTHON"]).wait()

    for name, value in [("A=b", "c"), ("A", ""), ("A", b"bytes"), ("A", "\udcff")]:
        with pytest.raises(muster.InvalidRequest):
            client.set_secret(name, value)
    client.delete_secret("FROM_PYTHON")
    with pytest.raises(muster.InvalidRequest, match="no secret FROM_PYTHON"):
        client.submit("true", secrets="FROM_PYTHON")
    with pytest.raises(muster.NotFound):
        client.delete_secret("FROM_PYTHON")
