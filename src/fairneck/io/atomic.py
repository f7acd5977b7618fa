"""Write files whole or not at all, and never over an input."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fairneck.errors import InputError
from fairneck.io.drafts import draft_folder

# Path("s3://bucket") keeps only one of the slashes. A single letter before the colon is
# a Windows drive.
_ADDRESS = re.compile(r"[a-z][a-z0-9+]+:[/\\]", re.IGNORECASE)


@contextmanager
def replacing(
    path: Path, companions: Mapping[Path, bytes | None] | None = None
) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` if the block ends without an error.

    A file that is replaced keeps its permissions. `companions` change with it, as in
    `replace_together`, and are in place before it appears.
    """
    with ExitStack() as stack:
        changes = _staged(companions or {}, stack)
        with writing(path):
            draft = stack.enter_context(draft_folder(path)) / path.name
            yield draft
            _finish(draft, path)
        _commit(changes | {path: draft})


def replace_together(contents: Mapping[Path, bytes | None]) -> None:
    """Change all these files or none. A content of None removes its file.

    Pass the model first, and then the reports on it. The old reports are taken away,
    the first file is replaced, and the new reports follow. So even after a kill, which
    can leave a model with no report, a model never stands beside the report of another.
    """
    with ExitStack() as stack:
        _commit(_staged(contents, stack))


@contextmanager
def new_folder(
    path: Path, companions: Mapping[Path, bytes | None] | None = None
) -> Iterator[Path]:
    """As `replacing`, for a folder that is new or empty. A link to one is followed."""
    check_local(path)
    with ExitStack() as stack, writing(path):
        target = Path(os.path.realpath(path))
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(
                f"{path} exists, and would be lost. A folder of parts needs a new or "
                "empty folder."
            )
        if os.path.ismount(target) or target == Path.cwd():
            raise InputError(
                f"{path} is in use as a drive or as the current folder. Name a new "
                "folder inside it."
            )
        changes = _staged(companions or {}, stack)
        draft = stack.enter_context(
            draft_folder(target, stat.S_IRWXU if target.exists() else 0o777)
        )
        yield draft
        with ExitStack() as undo:
            if target.exists():
                _keep_permissions(draft, target)
                # Windows cannot rename a folder over an empty one. This fails if
                # another run has filled it.
                mode = stat.S_IMODE(target.stat().st_mode)
                target.rmdir()
                undo.callback(target.mkdir, mode, exist_ok=True)
            _commit(changes | {target: draft})
            undo.pop_all()


def check_local(path: Path) -> None:
    if _ADDRESS.match(str(path)):
        raise InputError(
            f"{path} is a URL, and fairneck uses local files only. Copy the data, or "
            "mount its store."
        )


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Before any work: the results can be written, and will not replace an input."""
    sources = [path for path in inputs if path is not None and path.exists()]
    for output in outputs:
        check_local(output)
        if output.is_dir():
            raise InputError(f"{output} is a folder. Name a file.")
        if output.exists() and any(map(output.samefile, sources)):
            raise InputError(
                f"{output} is also an input, and would be lost. Choose another path."
            )
        folder = next(parent for parent in output.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(
                f"{output} cannot be written, as {folder} is not a writable folder. "
                "Choose another path."
            )


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Whatever goes wrong in writing becomes an error that names the file."""
    check_local(path)
    try:
        yield
    except OSError as error:
        # Windows cannot replace a file that is open or mapped.
        mend = "Choose another path."
        if sys.platform == "win32" and isinstance(error, PermissionError):
            mend = "Close any program that has it open, or choose another path."
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. {mend}"
        ) from error


def _staged(
    contents: Mapping[Path, bytes | None], stack: ExitStack
) -> dict[Path, Path]:
    """Each file's draft. The draft of a file that is to be removed does not exist."""
    drafts = {}
    for path, content in contents.items():
        with writing(path):
            if content is not None or path.exists():
                drafts[path] = stack.enter_context(draft_folder(path)) / path.name
            if content is not None:
                drafts[path].write_bytes(content)
                _finish(drafts[path], path)
    return drafts


def _finish(draft: Path, path: Path) -> None:
    with draft.open("rb+") as written:
        os.fsync(written.fileno())
    if path.is_file():
        _keep_permissions(draft, path)


def _keep_permissions(draft: Path, path: Path) -> None:
    old = path.stat()
    mode = stat.S_IMODE(old.st_mode)
    if sys.platform != "win32" and draft.stat().st_gid != old.st_gid:
        try:
            os.chown(draft, -1, old.st_gid)
        except OSError:
            # The rights of one group must not pass to another.
            mode &= ~stat.S_IRWXG
    draft.chmod(mode)


def _commit(drafts: Mapping[Path, Path]) -> None:
    """Put the drafts in place, in order. If a step fails, earlier ones are undone."""
    paths = list(drafts)
    if folders := [path for path in paths if path.is_dir()]:
        raise InputError(
            f"{folders[0]} is a folder, and would be lost. Move it, or choose another "
            "path."
        )
    backups = {
        path: draft.parent / f"{draft.name}.old" for path, draft in drafts.items()
    }
    with ExitStack() as undo:
        for path in reversed(paths[1:]):
            with writing(path):
                if path.exists():
                    path.replace(backups[path])
                    undo.callback(backups[path].replace, path)
        for path, draft in drafts.items():
            with writing(path):
                # The first file is replaced in one step, so that it is never missing.
                # Its backup is a copy.
                needs_copy = path.exists() and len(paths) > 1
                if needs_copy:
                    shutil.copy2(path, backups[path], follow_symlinks=False)
                if draft.exists():
                    draft.replace(path)
                else:
                    path.unlink(missing_ok=True)
                if needs_copy:
                    undo.callback(backups[path].replace, path)
                elif path != paths[-1]:
                    undo.callback(path.unlink, missing_ok=True)
        undo.pop_all()
