"""Why a file in a folder is left out, and the rules by which nobody would want it searched."""

import fnmatch
import os
import re
from enum import StrEnum

from tachiomdb.ingest.decoding import NotTextError, decode

MAX_CODE_BYTES = 1 << 20  # nobody wrote more than this by hand


class Skip(StrEnum):
    EXCLUDED = "excluded"
    NOT_INCLUDED = "not included"
    IGNORED = "ignored by Git"
    HIDDEN = "hidden"
    DEPENDENCY = "dependencies"
    SECRET = "secret"
    GENERATED = "generated"
    LINK = "link"
    BINARY = "binary"
    LARGE = "too large"
    NO_TEXT = "no text"
    SPECIAL = "not a regular file"
    DATABASE = "database"


def _names(patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns.split())), re.IGNORECASE)


_DEPENDENCIES = _names("node_modules bower_components site-packages dist-packages")
_GENERATED_FOLDERS = _names("__pycache__ __MACOSX *.egg-info *.dist-info")
_SECRETS = _names(
    "*.env *.pem *.key *.ppk *.keytab *.ovpn *.tfstate *.tfstate.backup *.tfvars "
    "id_rsa id_dsa id_ecdsa id_ed25519 htpasswd _netrc kubeconfig credentials credentials.json "
    "client_secret*.json secrets.json secrets.toml secrets.yaml secrets.yml"
)
_GENERATED = _names(
    "*.min.js *.min.mjs *.min.css *.js.map *.mjs.map *.ts.map *.css.map *.svg *.eps *.ps "
    "*.lock *-lock.json *-lock.yaml npm-shrinkwrap.json go.sum *~ ~$*"
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.{0,200}?)[\w+/]{40}")


def by_folder_name(path: str) -> Skip | None:
    def has(name: str) -> bool:
        return os.path.exists(os.path.join(path, name))

    name = os.path.basename(path)
    if _DEPENDENCIES.match(name) or has("pyvenv.cfg") or has("conda-meta"):
        return Skip.DEPENDENCY
    return Skip.GENERATED if _GENERATED_FOLDERS.match(name) or has("CACHEDIR.TAG") else None


def by_file_name(name: str) -> Skip | None:
    if _SECRETS.match(name):
        return Skip.SECRET
    return Skip.GENERATED if _GENERATED.match(name) else None


def has_private_key(text: str) -> bool:
    return bool(_PRIVATE_KEY.search(text))


def by_content(start: bytes) -> Skip | None:
    """For a file of unknown kind, from its first `MAX_CODE_BYTES` + 1 bytes."""
    try:
        text = decode(start)
    except NotTextError:
        return Skip.BINARY
    if len(start) > MAX_CODE_BYTES:
        return Skip.LARGE
    if has_private_key(text):
        return Skip.SECRET
    # Prose may have long lines too, but it has spaces, or is in a script that needs none.
    has_long_lines = len(text) > 1000 * (text.count("\n") + 1)
    is_dense = text.count(" ") < len(text) / 12 and len(start) < 1.2 * len(text)
    return Skip.GENERATED if has_long_lines and is_dense else None


def is_database_file(path: str) -> bool:
    """Told without opening it, since closing a file drops this process's locks on it."""
    database = re.sub("-(lock|turns)$", "", path)
    return os.path.exists(f"{database}-turns") and os.path.exists(f"{database}-lock")
