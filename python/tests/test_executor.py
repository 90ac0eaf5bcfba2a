import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent import futures
from pathlib import Path

import pytest
from clusters import PATIENCE, REPOSITORY, wait_for

import muster


def program(shared, text, **files):
    """Starts a user's script, whose folder no node has on its path."""
    for name, source in {"main": text, **files}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(f"{name}.py").write_text(textwrap.dedent(source))
    env = {"MUSTER_SERVER": shared.address, "MUSTER_TOKEN": shared.token(), "PYTHONPATH": str(REPOSITORY / "python")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "main.py"], env={**os.environ, **env}, text=True, **pipes)


def test_a_map_is_one_job_and_keeps_its_order(client, executor):
    before, offset = len(client.jobs()), 100

    assert list(executor.map(lambda a, b: a * b + offset, range(10), range(99), chunksize=3)) == [
        number**2 + offset for number in range(10)
    ]
    assert list(executor.map(abs, [])) == []
    assert [len(job.tasks()) for job in client.jobs()[before:]] == [4]


def test_futures_work_with_wait_and_as_completed(executor, gate):
    slow = executor.submit(gate.function(), value="slow")
    quick = [executor.submit(pow, 2, power) for power in range(3)]

    assert sorted(future.result() for future in futures.as_completed(quick, PATIENCE)) == [1, 2, 4]
    wait_for("the slow call", slow.running)
    assert futures.wait([slow, *quick], timeout=0).not_done == {slow}
    gate.open()
    executor.shutdown()
    assert slow.result(0) == "slow"
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_an_exception_has_its_traceback_and_spoils_nothing_else(client, executor):
    def invert(number):
        return 1 / number

    calls = executor.submit_each(invert, [1, 0, 2], chunksize=3)

    assert [calls[0].result(), calls[2].result()] == [1, 0.5]
    assert isinstance(calls[1].exception(), ZeroDivisionError)
    assert "in invert\n    return 1 / number" in str(calls[1].exception().__cause__)
    results = executor.map(invert, [1, 0])
    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_many_exceptions_do_not_look_like_a_broken_cluster(client, executor):
    calls = executor.submit_each(sys.exit, range(30))

    assert [call.exception().code for call in calls] == list(range(30))
    attempts = [attempt for task in client.jobs()[-1].wait().tasks() for attempt in task["attempts"]]
    assert [attempt["outcome"] for attempt in attempts] == ["succeeded"] * 30


def test_prints_go_to_the_log_and_spoil_no_result(client, executor):
    def noisy():
        print("muster-results:AAAA")
        os.write(1, b"\xff" * 10_000)
        os.system("echo from a child")
        return "clean"

    assert executor.submit(noisy).result() == "clean"
    assert client.jobs()[-1].logs(stream="stderr") == b"muster-results:AAAA\n" + b"\xff" * 10_000 + b"from a child\n"


def test_large_functions_arguments_and_results(client, executor, monkeypatch):
    monkeypatch.setattr("muster._executor.UPLOADED_ARGUMENTS_BYTES", 1_000_000)
    before, table = len(client.jobs()), os.urandom(2_000_000)
    items = [os.urandom(size) for size in (1, 89_900, 600_000, 600_000, 90_001)]

    assert list(executor.map(lambda item: item + table[-5:], items)) == [item + table[-5:] for item in items]
    assert len(client.jobs()) - before == 2
    # More than a task's log may hold on this server.
    assert executor.submit(lambda: table * 5).result() == table * 5


def test_what_cannot_be_pickled_says_so(executor):
    class Picky(Exception):
        def __init__(self, one, two):
            super().__init__(f"{one} and {two}")

    def picky():
        raise Picky(1, 2)

    lock = threading.Lock()
    good, bad = executor.submit_each(str, [1, lock])
    for call, kind, message in [
        (bad, muster.SerializationError, "cannot pickle the arguments of str.*lock"),
        (executor.submit(lambda: lock), muster.SerializationError, "cannot pickle the function <lambda>.*lock"),
        (executor.submit(lambda: threading.Lock()), muster.SerializationError, "cannot pickle the result.*lock"),
        (executor.submit(picky), muster.RemoteError, "Picky: 1 and 2"),
    ]:
        with pytest.raises(kind, match=message):
            call.result()
    assert good.result() == "1"


def test_a_process_that_dies_fails_its_own_calls(executor):
    def fragile(code):
        if code is not None:
            print("last words")
            os._exit(code)

    calls = executor.submit_each(fragile, [None, 3, 0])

    assert calls[0].result() is None
    for call, message in zip(calls[1:], ["task 1 .* on node a failed: .*3\n.*last words", "exited before its call"]):
        with pytest.raises(muster.TaskFailed, match=message):
            call.result()


def test_retries_cover_exceptions_and_crashes(client, tmp_path):
    def second_time(how):
        mark = tmp_path / how
        if not mark.exists():
            mark.touch()
            os._exit(1) if how == "crash" else 1 / 0
        return how

    with muster.Executor(client, retries=1) as executor:
        assert list(executor.map(second_time, ["raise", "crash"])) == ["raise", "crash"]


def test_job_keys_reach_the_job(client):
    Path("data.txt").write_text("sent")

    def work():
        Path("kept.txt").write_text(Path("data.txt").read_text() + os.environ["END"])
        return os.getcwd()

    with muster.Executor(client, upload=".", outputs="kept.txt", env={"END": "!"}, cpus=2, name="mine") as executor:
        assert executor.submit(work).result() != os.getcwd()
    job = client.jobs()[-1]
    job.fetch("results")
    assert [Path("results/0/kept.txt").read_text(), job.info()["name"]] == ["sent!", "mine"]
    with muster.Executor(client, workdir=Path.cwd(), env={"END": "?"}) as executor:
        assert executor.submit(work).result() == os.getcwd()

    with pytest.raises(muster.InvalidRequest, match="array"):
        muster.Executor(client, array="1-3")
    with pytest.raises(muster.InvalidRequest, match="nearest valid key is `cpus`"):
        muster.Executor(client, cpsu=1).submit(abs, 1)


def test_max_workers_is_max_parallel(client):
    with muster.Executor(client, max_workers=2) as executor:
        assert executor.submit(abs, -1).result() == 1
    assert client.jobs()[-1].info()["spec"]["max_parallel"] == 2
    with pytest.raises(muster.InvalidRequest, match="keep one"):
        muster.Executor(client, max_workers=2, max_parallel=3)


def test_a_function_of_main_can_use_multiprocessing(client, shared):
    script = """
        import dataclasses, functools, multiprocessing, muster

        @dataclasses.dataclass
        class Box:
            value: int

        def boxed(function):
            return functools.wraps(function)(lambda number: Box(function(number)))

        @boxed
        def call(number):  # The worker has a function of this name too.
            return number**2

        def negate(number):
            return -number

        def work(function):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                return pool.map(call, [2, 3]), pool.map(function, [1])

        with muster.Executor() as executor:
            print(list(executor.map(work, [negate, negate], chunksize=2)) == [([Box(4), Box(9)], [-1])] * 2)
    """
    assert program(shared, script).communicate(timeout=PATIENCE)[0] == "True\n"


def test_a_cancel_stops_the_task(client, executor, gate):
    call = executor.submit(gate.function())
    wait_for("the call", call.running)

    assert call.cancel() and call.cancel()
    assert futures.wait([call], timeout=0).done == {call}
    assert client.jobs()[-1].wait(check=False).state == "canceled"


def test_a_map_that_runs_out_of_time_is_canceled(client, executor, gate):
    with pytest.raises(futures.TimeoutError):
        list(executor.map(gate.function(), range(50), timeout=0.1))
    assert client.jobs()[-1].wait(check=False).state == "canceled"


def test_a_cancel_from_outside_settles_every_future(client, executor, gate):
    calls = executor.submit_each(gate.function(), range(50))
    client.jobs()[-1].cancel()

    assert {type(call.exception(PATIENCE)) for call in calls} == {muster.TaskFailed}


def test_a_hold_is_told_and_waited_out(client, gate, caplog):
    with muster.Executor(client, after=client.submit(gate.script)) as executor:
        call = executor.submit(abs, -1)
        job = client.jobs()[-1]
        job.hold()
        wait_for("the warning", lambda: "held" in caplog.text)
        job.resume()
        gate.open()
    assert call.result() == 1


def test_a_python_that_is_missing_hangs_no_map(cluster):
    with muster.Executor(python="/no/such/python") as executor:
        with pytest.raises(muster.JobHeld, match="/no/such/python"):
            list(executor.map(abs, range(500)))
        assert executor.client.jobs()[-1].wait(check=False).state == "canceled"


def test_another_version_of_python_is_named(executor, monkeypatch):
    monkeypatch.setattr("muster._worker.python_version", lambda: "cpython 3.1")

    with pytest.raises(muster.PythonMismatch, match=r"the node runs cpython 3\.\d+ .* the caller cpython 3\.1;"):
        executor.submit(abs, 1).result()


def test_main_and_own_modules_run_on_a_python_with_no_package(shared, cluster):
    main = """
        import dataclasses, linecache, sys
        import muster, helper, tools.text, spaced.part

        SCALE = 2

        @dataclasses.dataclass
        class Box:
            value: object

            def scale(self):
                return SCALE

        def work(number):
            return Box((helper.double(number) * SCALE, tools.text.shout("a"), spaced.part.NAME))

        def bar():
            import tqdm
            return tqdm.__name__

        bare = [sys.executable, "-I", "-S"]
        with muster.Executor(python=bare) as executor:
            assert list(executor.map(work, [1, 2])) == [Box((4, "A!", "part")), Box((8, "A!", "part"))]
            assert isinstance(executor.submit(bar).exception(), ModuleNotFoundError)
            gone = {}
            exec(compile("def fail():\\n    1 / 0", "<cell>", "exec"), gone)
            linecache.cache["<cell>"] = (0, None, ["def fail():", "    1 / 0"], "<cell>")
            assert "line 2, in fail\\n    1 / 0" in str(executor.submit(gone["fail"]).exception().__cause__)
        SCALE = 3
        assert Box(0).scale() == 3
        # The interpreter waits for an executor that was never shut down.
        muster.Executor(python=bare, modules=["tqdm"]).submit(bar).add_done_callback(lambda call: print(call.result()))
    """
    files = {
        "helper": "import muster\ndef double(number): return 2 * number",
        "tools/__init__": "",
        "tools/text": "def shout(text):\n from . import late\n return text.upper() + late.END",
        "tools/late": "END = '!'",
        "spaced/part": "NAME = 'part'",
    }

    assert program(shared, main, **files).communicate(timeout=PATIENCE)[0] == "tqdm\n"


def test_ctrl_c_cancels_the_calls(shared, client, gate):
    main = f"""
        import os, signal, muster

        signal.signal(signal.SIGINT, signal.default_int_handler)
        with muster.Executor() as executor:
            call = executor.submit(os.system, {gate.script!r})
            print("submitted", flush=True)
            call.result()
    """
    with program(shared, main) as script:
        assert script.stdout.readline() == "submitted\n"
        script.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in script.stdout.read()

    assert client.jobs()[-1].wait(check=False).state == "canceled"
