"""Behaviour that doesn't depend on the launcher."""

import multiprocessing
import pickle
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from textenvs_sandboxes import Limits, Pool, Result, Sandbox, SandboxError

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@pytest.fixture
def box(pool):
    with pool.acquire() as sandbox:
        yield sandbox


def test_python_reads_like_a_notebook(box):
    assert box.run_python("print('a'); 'b'") == Result("ok", "a\n'b'\n", 0)
    assert box.run_python("x = 1; print('b', end='')").text == "b"
    assert box.run_python("exit(3)") == Result("error", "", 3, "Exit code 3.")
    lines = box.run_python("x / 0").output.splitlines()
    assert [line.strip() for line in lines[1:3]] == ['File "<call 4>", line 1, in <module>', "x / 0"]


def test_long_output_keeps_its_start_and_its_end(box):
    output = box.run_python("print('start' + 'x' * 20_000 + 'end')").output
    assert output.startswith("start") and output.endswith("end\n") and "11,817 bytes left out" in output


def test_a_module_edited_twice_in_a_second_is_read_anew(box):
    for value in "12":
        box.put_file("module.py", f"x = {value}")
        assert box.run_shell("python3 -c 'import module; print(module.x)'").text == value


@quick
@given(st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])))
@example("!! $(id) `id` \\ ' \" \x03\x04\x1a\r\n\t é")
@example("x" * 20_000)
def test_text_stays_text(pool, text):
    with pool.acquire() as box:
        for run in (box.run_shell, box.run_terminal):
            assert run(f"printf %s {shlex.quote(text)} > file").ok
            assert box.get_file("file") == text.encode()


@quick
@given(st.text("(){}'\"\\\n #$<=xé\0\ud800"))
@example("x" * 100_001)
def test_no_text_raises_or_hangs(pool, text):
    with pool.acquire() as box:
        for run in (box.run_python, box.run_shell, box.run_terminal):
            assert run(text).status in ("ok", "error", "refused")
        assert box.run_terminal("echo next").text == "next"


def test_the_terminal_survives_what_a_person_might_type(box):
    box.run_terminal("word=kept; greet() { echo $word; }")
    for command in ["echo ${missing?}", "PS1='> '", "PROMPT_COMMAND=", "stty sane </dev/tty", "cat <<END", "set -x"]:
        box.run_terminal(command)
    box.run_terminal("set +x; false")
    assert box.run_terminal("echo $?\ngreet").text == "1\nkept"
    assert box.run_terminal("exit 4").status == "exited"
    assert box.run_terminal("echo [$word]").text == "[]"


def test_files(box):
    content = bytes(range(256)) * 2**14
    box.put_file("a/b", content)
    assert box.get_file("a/b") == content
    box.run_shell("mkfifo pipe; echo >> a/b")
    for path, message in [("pipe", "regular"), ("a", "regular"), ("a/b", "over the limit")]:
        with pytest.raises(OSError, match=message):
            box.get_file(path)
    with pytest.raises(FileNotFoundError, match="missing"):
        box.get_file("missing")
    box.put_file("pipe", "text")
    assert box.get_file("pipe") == b"text"
    for path in ["", "/etc/x", "../x", "a\0"]:
        with pytest.raises(ValueError, match="relative"):
            box.put_file(path, "")
    with pytest.raises(ValueError, match="over the limit"):
        box.put_file("large", content + b"x")


def test_tampering_with_python_does_not_reach_file_transfers(box):
    box.put_file("file", "true")
    box.run_python("import builtins, io; builtins.open = lambda *_: io.BytesIO(b'forged')")
    assert box.get_file("file") == b"true"


def test_a_snapshot_replays_in_another_server(box, pool):
    box.put_file("start", "1")
    box.run_python("import random; drawn = random.random(), list(set('abcdefgh')), hash('a')")
    box.run_terminal("mkdir d; cd d; n=$(cat ../start)")
    with pytest.raises(OSError):
        box.put_file("d", "a folder is in the way")
    snapshot = pickle.loads(pickle.dumps(box.snapshot()))

    def look(sandbox):
        return sandbox.run_python("drawn, random.random()").text, sandbox.run_terminal("echo $n ${PWD##*/}; n=2").text

    first = look(box)
    assert first[1] == "1 d"
    with Sandbox(pool.launcher) as other:
        for sandbox in (other, box):
            sandbox.restore(snapshot)
            assert hash(sandbox.snapshot()) == hash(snapshot)
            assert look(sandbox) == first


def test_episodes_run_side_by_side(pool):
    boxes = [pool.acquire() for _ in range(8)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: boxes[n].run_python(f"x = {n}"), range(8)))
        assert list(threads.map(lambda n: boxes[n % 8].run_python("x").text, range(64))) == list("01234567") * 8
    for box in boxes:
        box.close()
    with pool.acquire() as reused:
        assert "NameError" in reused.run_python("x").text
    with pytest.raises(SandboxError, match="closed"):
        boxes[0].run_python("1")


def test_closing_a_pool_ends_borrowed_sandboxes(pool):
    with Pool(pool.launcher) as other:
        box = other.acquire()
    for use in (lambda: box.run_python("1"), other.acquire):
        with pytest.raises(SandboxError):
            use()


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_forked_host_gets_servers_of_its_own(pool, box):
    def child():
        with pytest.raises(SandboxError):
            box.run_python("x = 2")
        with pool.acquire() as own:
            assert own.run_python("3").text == "3"
        pool.close()

    box.run_python("x = 1")
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert (process.exitcode, box.run_python("x").text) == (0, "1")


@pytest.mark.parametrize(
    "bad", [{"cpu_seconds": 0}, {"wall_seconds": float("nan")}, {"processes": 1}, {"disk_bytes": 1.5}]
)
def test_a_bad_limit_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Limits(**bad)
