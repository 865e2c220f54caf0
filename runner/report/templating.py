"""Jinja, set up so that users' text stays text in HTML and in Markdown."""

import re
from base64 import b64encode
from contextlib import suppress
from pathlib import Path

import jinja2
from markupsafe import Markup

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.wording import duration
from voxrecipe.runner.report import wording


def _as_code(value: object) -> str:
    """A Markdown code span, the one place where no link, mention, emoji or tag takes effect."""
    text = " ".join(printable(str(value)).split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if text else ""


def _finalize(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with suppress(OSError):  # It only saves time, so a full /tmp must not cost the report.
            super().dump_bytecode(bucket)


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    bytecode_cache=_CompiledTemplates(),
    autoescape=jinja2.select_autoescape(["html"]),
    undefined=jinja2.StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {
    "as_code": _as_code,
    "base64": lambda data: b64encode(data).decode(),
    "cell": wording.cell,
    "duration": duration,
    "in_cell": lambda text: text.replace("|", "\\|"),
}
_ENVIRONMENT.tests["longer_than_a_line"] = lambda text: "\n" in text.strip() or len(text) > 300


def render(template: str, **values: object) -> str:
    return _ENVIRONMENT.get_template(template).render(values)
