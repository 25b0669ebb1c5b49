"""Why a file in a folder is left out, and the rules by which nobody would want it searched."""

import fnmatch
import os
import re
from enum import StrEnum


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
_DATABASE_COMPANIONS = ("-lock", "-turns")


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


def is_database_file(path: str) -> bool:
    """Told without opening it, since closing a file drops this process's locks on it."""
    for ending in _DATABASE_COMPANIONS:
        path = path.removesuffix(ending)
    return any(os.path.exists(path + ending) for ending in _DATABASE_COMPANIONS) and (
        os.path.isfile(path)
    )
