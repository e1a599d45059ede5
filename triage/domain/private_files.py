"""Files that may contain secrets. No tool shows them to a model, from a checkout or from a code host."""

import re
from fnmatch import translate

PRIVATE_FILES = (
    ".git",
    ".git-credentials",
    ".env*",
    "*.env",
    ".netrc",
    "_netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".htpasswd",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "*.tfstate",
    "id_rsa*",
    "id_ecdsa*",
    "id_ed25519*",
    "gha-creds-*",  # Google's auth action leaves its key in the workspace, untracked
)
_PRIVATE_NAME = re.compile("|".join(map(translate, PRIVATE_FILES)), re.IGNORECASE)


def is_private_file(path: str) -> bool:
    """Return True if the file name or a parent directory in `path` matches `PRIVATE_FILES`."""
    return any(_PRIVATE_NAME.match(name) for name in path.split("/"))
