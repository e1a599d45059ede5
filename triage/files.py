"""Atomic file writes and creation of the output directory."""

import os
import tempfile
from pathlib import Path


def write_atomically(path: Path, text: str) -> None:
    """Write `text` to `path`. If the process is killed, the file has either its old or its new content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False) as temp_file:
        temp_file.write(text)
        os.fchmod(temp_file.fileno(), 0o644)
    Path(temp_file.name).replace(path)


def make_output_dir(directory: Path) -> Path:
    """Create `directory` if it is missing, with a `.gitignore` that hides it from the user's `git status`."""
    if not directory.exists():
        write_atomically(directory / ".gitignore", "*\n")
    return directory
