"""The errors that end a command with a message and no traceback, and every exit status."""

import re

BAD_INPUT = 2
JOB_FAILED = 70  # sysexits' "internal error": a rank or a store failed, and the same command goes on from the last save
STOPPED = 75  # sysexits' "temporary failure": the run has saved, and the same command goes on with it
INTERRUPTED, BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE

# It ends at a space or a quote, before the next URL of a list, and before the punctuation of a sentence.
_URL = re.compile(r"""(?<![a-z0-9+])([a-z0-9+]{2,20}://)((?:(?!,[a-z0-9+]{2,20}://)[^\s'"`])*[^\s'"`.,:;)\]])""", re.I)


def without_secrets(text: str) -> str:
    """Remove the query and the credentials of each URL in a text. Every message and stored setting passes here."""

    def public(match: re.Match[str]) -> str:
        is_web = match[1].lower().startswith("http")
        address, _, query = match[2].partition("?")
        host, slash, path = address.partition("/")
        if is_web or ":" in host.rpartition("@")[0]:  # elsewhere, as in abfs://container@account, a name is no secret
            host = host.rpartition("@")[2]
        return (
            match[1]
            + host
            + slash
            + path
            + ("" if is_web or "=" in query.partition("#")[0] else match[2][len(address) :])
        )

    return _URL.sub(public, text) if "://" in text else text


class UserError(Exception):
    """Bad input or a bad config. The message names the cause and the fix; commands print it and exit with 2."""

    status = BAD_INPUT

    def __init__(self, message: str, shown: bool = False) -> None:
        super().__init__(without_secrets(message))
        self.shown = shown  # this process, or another of its job, has printed it


class JobError(UserError):
    """Another process of the job has gone, or a remote store failed. Running the command again may cure it."""

    status = JOB_FAILED


class StoreError(OSError):
    """A remote store's failure that may pass, as a network's does."""


def status_of(error: UserError | OSError) -> int:
    return error.status if isinstance(error, UserError) else JOB_FAILED if isinstance(error, StoreError) else BAD_INPUT


def error_with(status: int, message: str, shown: bool = False) -> UserError:
    return (JobError if status == JOB_FAILED else UserError)(message, shown)


def describe(error: UserError | OSError) -> str:
    return (
        str(error) if isinstance(error, UserError) else f"{error}. Check the path, its permissions and the free space."
    )
