"""The recipes that come with voxrecipe."""

from pathlib import Path

from voxrecipe import recipes
from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.files import list_files, replacing
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.recipe.plan import load_plan

FOLDER = Path(recipes.__file__).parent
SCHEMA_FILE = "voxrecipe.schema.json"
_EDITOR_LINE = f"# yaml-language-server: $schema=./{SCHEMA_FILE}\n".encode()


def summaries() -> dict[str, str]:
    """Each recipe's first line, a comment that says what it does."""
    return {
        path.stem: path.read_text("utf-8").partition("\n")[0].lstrip("# ")
        for path in sorted(FOLDER.glob("*.yaml"))
    }


def copy(name: str, destination: Path, schema: str) -> Path:
    """Copy the recipe, what it extends and the sample data it reads. Nothing is overwritten."""
    if name not in (known := summaries()):
        raise UsageError(f'no shipped recipe "{name}".{did_you_mean(name, known)}')
    plan = load_plan(FOLDER / f"{name}.yaml", look_around=False)
    files = {Path(path.name): _EDITOR_LINE + path.read_bytes() for path in plan.files}
    inputs = [path for step in plan.steps for path, _ in step.paths.values()]
    for sample in FOLDER.iterdir():
        if sample.is_dir() and any(path.is_relative_to(sample) for path in inputs):
            for each in list_files(sample):
                files[Path(sample.name, each)] = (sample / each).read_bytes()

    for relative, content in files.items():
        if (target := destination / relative).exists() and target.read_bytes() != content:
            raise UsageError(f"{target} exists, and differs. Move it, or name another folder.")
    for relative, content in {**files, Path(SCHEMA_FILE): schema.encode()}.items():
        with replacing(destination / relative) as partial:
            partial.write_bytes(content)
    return destination / plan.recipe.name
