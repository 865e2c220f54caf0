"""All that an op or a plugin may import from the runner."""

from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console, Progress, printable
from voxrecipe.runner.contract.errors import ItemError, UsageError, UserError, WiringError
from voxrecipe.runner.contract.files import (
    STATE_FOLDER,
    available_cores,
    file_sha256,
    list_files,
    replacing,
)
from voxrecipe.runner.contract.op import Metric, Op, Outcome, Output, Problem, missing_extra
from voxrecipe.runner.contract.parameters import (
    Fraction,
    Kind,
    NonNegativeFloat,
    NonNegativeInt,
    Params,
    Pending,
    PositiveFloat,
    PositiveInt,
    location,
    optional,
    param,
    source,
)
from voxrecipe.runner.contract.paths import is_hub_id, not_found, require_paths
from voxrecipe.runner.contract.pool import in_batches
from voxrecipe.runner.contract.sections import (
    Audio,
    Bars,
    Cell,
    Histogram,
    Image,
    Section,
    Series,
    Table,
    thinned,
)
from voxrecipe.runner.contract.step import Done, Failed, Item, Step
from voxrecipe.runner.contract.stored import decode_versioned
from voxrecipe.runner.contract.wording import count, did_you_mean, first_few
from voxrecipe.runner.plugins import Registry

__all__ = [
    "STATE_FOLDER",
    "Audio",
    "Bars",
    "Cell",
    "Command",
    "Console",
    "Done",
    "Failed",
    "Fraction",
    "Histogram",
    "Image",
    "Item",
    "ItemError",
    "Kind",
    "Metric",
    "NonNegativeFloat",
    "NonNegativeInt",
    "Op",
    "Outcome",
    "Output",
    "Params",
    "Pending",
    "PositiveFloat",
    "PositiveInt",
    "Problem",
    "Progress",
    "Registry",
    "Section",
    "Series",
    "Step",
    "Table",
    "UsageError",
    "UserError",
    "WiringError",
    "available_cores",
    "count",
    "decode_versioned",
    "did_you_mean",
    "file_sha256",
    "first_few",
    "in_batches",
    "is_hub_id",
    "list_files",
    "location",
    "missing_extra",
    "not_found",
    "optional",
    "param",
    "printable",
    "replacing",
    "require_paths",
    "source",
    "thinned",
]
