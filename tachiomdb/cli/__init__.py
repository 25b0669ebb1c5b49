"""The `tachiomdb` command."""

import atexit
import gc
import io
import logging
import sys
import warnings

import click

from tachiomdb import Error
from tachiomdb.cli.add_verb import add
from tachiomdb.cli.common import complain
from tachiomdb.cli.document_verbs import delete, get
from tachiomdb.cli.file_verbs import backup, check, compact, info, recluster
from tachiomdb.cli.search_verb import search
from tachiomdb.cli.vector_verbs import eval_, export, import_


@click.group(
    commands=[
        add,
        search,
        get,
        delete,
        import_,
        export,
        eval_,
        info,
        recluster,
        compact,
        check,
        backup,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="tachiomdb")
def verbs() -> None:
    """An embedded database for late-interaction search."""


def _set_up_streams() -> None:
    """Pipes and files carry UTF-8 on every system. Windows would use a legacy code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    if isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty():
        sys.stdin.reconfigure(encoding="utf-8-sig")  # PowerShell may send a byte order mark


def main() -> None:
    """Any failure is one line on standard error and a non-zero exit."""
    logging.disable()  # the libraries' own warnings and reports mean nothing to our user
    warnings.simplefilter("ignore")
    # Skips the garbage collection at exit, which takes a fifth of a short command's time.
    atexit.register(gc.freeze)
    _set_up_streams()
    # Windows leaves wildcards to the program. A query may have a ?, so only add expands any.
    try:
        sys.exit(
            verbs.main(prog_name="tachiomdb", standalone_mode=False, windows_expand_args=False)
        )
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        message, status = "interrupted", 130
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except (Error, OSError, MemoryError, UnicodeError) as error:
        message, status = str(error) or "out of memory", 1
    complain(message)
    sys.exit(status)
