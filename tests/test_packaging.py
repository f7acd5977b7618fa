import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    files = [
        path
        for path in (ROOT / "src/fairneck").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    ]
    assert files
    assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= packed
