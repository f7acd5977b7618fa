"""Outputs appear whole, together and with their permissions, and drafts never stay."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from fairneck.errors import InputError
from fairneck.io.atomic import new_folder, replace_together, replacing

posix_only = pytest.mark.skipif(
    sys.platform == "win32", reason="needs POSIX signals, modes or links"
)
OLD = {"model": b"old", "report": b"old", "stale": b"old", "notes": b"mine"}
NEW = {"model": b"new", "report": b"new", "summary": b"new", "stale": None}
WRITER = """
import sys
from pathlib import Path
from fairneck.io.atomic import replacing
with replacing(Path(sys.argv[1])) as draft:
    draft.write_text("theirs")
    print("writing", flush=True)
    sys.stdin.read()
"""


def visible(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def start_writing(path):
    process = subprocess.Popen(
        [sys.executable, "-c", WRITER, path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    process.stdout.readline()
    return process


@pytest.mark.parametrize("failing_step", range(6))
def test_files_change_together_or_not_at_all(failing_step, tmp_path, monkeypatch):
    for name, content in OLD.items():
        (tmp_path / name).write_bytes(content)
    states = []

    def replace(source, target):
        states.append(visible(tmp_path))
        if len(states) == failing_step:
            raise OSError("no space")
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "replace", replace)
    contents = {tmp_path / name: content for name, content in NEW.items()}
    if failing_step:
        with pytest.raises(InputError, match="no space"):
            replace_together(contents)
        assert visible(tmp_path) == OLD
    else:
        replace_together(contents)
        assert visible(tmp_path) == {
            "model": b"new",
            "report": b"new",
            "summary": b"new",
            "notes": b"mine",
        }
    assert not list(tmp_path.glob(".*"))
    # A kill would leave one of these states.
    for state in states:
        assert {content for name, content in state.items() if name != "notes"} == {
            state["model"]
        }


def test_a_folder_in_the_way_is_kept_and_nothing_changes(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    (tmp_path / "report").mkdir()
    with pytest.raises(InputError, match="is a folder"):
        replace_together({tmp_path / "model": b"new", tmp_path / "report": b"new"})
    assert (tmp_path / "model").read_bytes() == b"old"
    assert (tmp_path / "report").is_dir()


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_private(mode, tmp_path):
    path = tmp_path / "model"
    path.touch()
    path.chmod(mode)
    with replacing(path) as draft:
        draft.write_text("new")
        assert mode_of(draft.parent) == 0o700
    assert mode_of(path) == mode
    replace_together({path: b"newer", tmp_path / "report": b""})
    assert mode_of(path) == mode


@posix_only
def test_a_link_to_an_empty_folder_is_filled_and_the_folder_keeps_its_mode(tmp_path):
    (tmp_path / "real").mkdir(0o750)
    (tmp_path / "link").symlink_to("real")
    with new_folder(tmp_path / "link") as draft:
        (draft / "part").write_bytes(b"rows")
    assert visible(tmp_path / "link") == {"part": b"rows"}
    assert (tmp_path / "link").is_symlink()
    assert mode_of(tmp_path / "real") == 0o750


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_stopped_run_leaves_nothing(name, tmp_path):
    if signal.getsignal(signal.Signals[name]) == signal.SIG_IGN:
        pytest.skip(f"{name} is ignored here, as it is under nohup")
    with start_writing(tmp_path / "new" / "z.csv") as process:
        process.send_signal(signal.Signals[name])
        assert process.wait() == -signal.Signals[name]
    assert not list(tmp_path.iterdir())


def test_the_next_run_clears_a_killed_draft_and_spares_a_live_one(tmp_path):
    with start_writing(tmp_path / "z.csv") as live:
        with start_writing(tmp_path / "z.csv") as killed:
            killed.kill()
            killed.wait()
        assert len(list(tmp_path.glob(".*/z.csv"))) == 2
        replace_together({tmp_path / "z.csv": b"ours"})
        assert len(list(tmp_path.glob(".*/z.csv"))) == 1
    assert live.returncode == 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]
