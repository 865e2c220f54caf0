"""`voxrecipe schema`."""

import json
from argparse import Namespace

from voxrecipe.runner.contract.command import Command
from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.plugins import OPS


def schema_text(console: Console) -> str:
    from voxrecipe.runner.recipe.schema import editor_schema

    return json.dumps(editor_schema(OPS.load_all(console.warn)), indent=2) + "\n"


def run(args: Namespace, console: Console) -> int:
    print(schema_text(console), end="")
    return 0


COMMAND = Command("Print the JSON Schema of a recipe, for editors.", lambda parser: None, run)
