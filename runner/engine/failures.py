"""Turn the exception that ended a step into a message that names the file and the cause."""

import traceback

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.encoding import locale_fault
from voxrecipe.runner.contract.errors import UserError, describe_failed_write, describe_os_error
from voxrecipe.runner.store.layout import StepFolder


def describe_failure(error: BaseException, folder: StepFolder) -> str:
    """Only a fault in the code leaves a traceback, and it goes to a file."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted. Run the same command again to go on."
    if isinstance(error, UserError):
        return str(error)
    if failed_write := describe_failed_write(error, folder.path):
        return failed_write
    if isinstance(error, OSError):
        return describe_os_error(error)
    if fault := locale_fault(error):
        return fault
    summary = f"unexpected {type(error).__name__}: {error}"
    try:
        folder.error_log.write_text(printable("".join(traceback.format_exception(error))), "utf-8")
    except OSError:
        return summary
    return f"{summary}\nThe details are in {folder.error_log}"
