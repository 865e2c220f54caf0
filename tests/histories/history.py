"""A random life of two clones of a project, which share one cache.

Each run that ends is compared with a fresh run of the same recipe on the same files.
"""

import copy
import hashlib
import itertools
import json
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import psutil
import yaml

from tests.histories.worlds import comparable
from tests.support import Project
from voxrecipe.runner import cli

MARK = b"typed by the user, edit "
_PATIENCE_SECONDS = 600


def command(folder, *arguments, kill=None):
    """Runs in a fork. `kill` is a signal, and the number of renames to let pass before it."""
    files = [(folder / name).open("w") for name in (".stdout", ".stderr")]
    sys.stdout.flush()
    if not (pid := os.fork()):
        status = 1
        try:
            os.chdir(folder)
            for number, file in enumerate(files, 1):
                os.dup2(file.fileno(), number)
            if kill:
                _kill_at_rename(*kill)
            status = cli.main(list(map(str, arguments)))
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)
    for file in files:
        file.close()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while children := psutil.Process().children():  # A killed run's agent has become ours.
        assert time.monotonic() < deadline
        psutil.wait_procs(children, timeout=0.05)
    stderr = (folder / ".stderr").read_text()
    assert "Traceback" not in stderr, stderr
    return status, (folder / ".stdout").read_text(), stderr


def _kill_at_rename(number, renames):
    """Every change of state ends in a rename. Ranks inherit the count, so they can be hit too."""
    runner, seen = os.getpid(), itertools.count()

    def watch(event, _):
        if event == "os.rename" and next(seen) == renames:
            os.kill(runner, number)
            if number == signal.SIGKILL:
                os.killpg(0, number)

    os.setsid()
    sys.addaudithook(watch)


class Clone:
    def __init__(self, world, folder):
        self.world, self.project = world, Project(folder)
        self.settings = {name: values[0] for name, values in world.choices.items()}
        self.corpora = {}
        self.marks = []
        self.tried = []
        """The names under --set, and all the settings, of each run that began."""
        self.settled = {}
        """By the names under --set, the settings whose training must not have to run again."""
        folder.mkdir()
        self.write_recipe()
        self.write_corpus("corpus", 0)
        self.write_corpus("other", 1)

    def write_recipe(self):
        steps = {each["id"]: each for each in copy.deepcopy(self.world.steps)}
        for name, value in self.settings.items():
            id, parameter = name.split(".")
            steps[id]["with"][parameter] = value
        self.project.write(*steps.values(), vars={"corpus": "corpus"})

    def write_corpus(self, name, state):
        self.corpora[name], folder = state, self.project.folder / name
        files = {folder / each: content for each, content in self.world.corpora[state].items()}
        for path in {*filter(Path.is_file, folder.rglob("*"))} - files.keys():
            path.unlink()
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists() or path.read_bytes() != content:
                path.write_bytes(content)

    def outputs(self):
        steps = (self.project.out / each["id"] for each in self.world.steps)
        tops = (top for each in steps for top in sorted(each.glob("[!.]*")))
        tops = (top for top in tops if top.name not in ("work", "your-edits"))
        return [path for top in tops for path in (top, *sorted(top.rglob("*"))) if path.is_file()]

    def result(self):
        """Without what the user has added to an output that no step reads."""
        contents = {path: comparable(path) for path in self.outputs() if path.name != "mine.txt"}
        return {
            str(path.relative_to(self.project.out)): hashlib.sha256(content).hexdigest()[:12]
            for path, content in contents.items()
        }


class History:
    def __init__(self, world, folder, rng, counts):
        self.world, self.rng, self.counts, self.log = world, rng, counts, []
        self.cache = folder / "cache"
        self.clones = [Clone(world, folder / "first"), Clone(world, folder / "second clone")]
        self.experiments = [{}]

    def play(self, length):
        actions = {
            self.run: 4,
            self.experiment: 4,
            self.edit_recipe: 4,
            self.edit_corpus: 1,
            self.edit_output: 2,
            self.kill: 3,
            self.force: 0.5,
            self.clean: 1.5,
        }
        for _ in range(length):
            (clone,) = self.rng.choices(self.clones, [4, 1])
            (action,) = self.rng.choices(list(actions), list(actions.values()))
            self.log.append(f"{clone.project.folder.name}: {action.__name__}")
            self.counts[action.__name__] += 1
            action(clone)
            self.check_edits(clone)
        self.log.append("first: run")
        self.run(self.clones[0])
        self.check_edits(self.clones[0])
        for path in filter(Path.is_file, self.cache.rglob("*")):
            assert MARK not in path.read_bytes(), f"an edit has leaked into {path}"

    def note(self, what):
        self.log[-1] += f" {what}"

    def pick_setting(self):
        # Most of what can go wrong is in how a training goes on, and so in its length.
        name = self.rng.choice([*self.world.choices, *["train.max_steps"] * 4])
        return {name: self.rng.choice(self.world.choices[name])}

    def pick_experiment(self):
        """Often an earlier one, or an earlier one and something more."""
        changes = self.rng.choice(self.experiments)
        if not changes or self.rng.random() < 0.5:
            more = {"corpus": "other"} if self.rng.random() < 0.2 else self.pick_setting()
            self.experiments.append(changes := changes | more)
        return changes

    def edit_recipe(self, clone):
        self.note(change := self.pick_setting())
        clone.settings |= change
        clone.write_recipe()
        if self.rng.random() < 0.5:
            self.run(clone)

    def edit_corpus(self, clone):
        self.note(state := self.rng.randrange(len(self.world.corpora)))
        clone.write_corpus("corpus", state)

    def edit_output(self, clone):
        if not (outputs := clone.outputs()):
            return
        path, how = self.rng.choice(outputs), self.rng.choice(["change", "add", "delete"])
        if how == "add" and path.parent.parent != clone.project.out:
            path = path.with_name("mine.txt")
        self.note(f"{how} {path.relative_to(clone.project.out)}")
        clone.settled.clear()
        if how == "delete" and MARK not in path.read_bytes():
            path.unlink()
            return
        clone.marks.append(b"%b%d." % (MARK, len(clone.marks)))
        with path.open("ab") as file:
            file.write(clone.marks[-1])

    def check_edits(self, clone):
        """Only in the outputs and in your-edits: `clean` may delete all else."""
        if clone.marks:
            replaced = clone.project.out.glob("*/.voxrecipe/replaced/**/*")  # After a kill.
            paths = [*clone.outputs(), *clone.project.out.glob("*/your-edits/**/*"), *replaced]
            paths += filter(Path.is_file, clone.project.out.glob("*/.voxrecipe/replaced/*"))
            content = b"".join(path.read_bytes() for path in paths if path.is_file())
            assert [mark for mark in clone.marks if mark not in content] == [], "an edit is lost"

    def experiment(self, clone):
        self.run(clone, self.pick_experiment())

    def kill(self, clone):
        number = self.rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
        changes = self.pick_experiment() if self.rng.random() < 0.3 else {}
        self.note(kill := (number, int(2 ** self.rng.uniform(0, 7.5))))
        self.run(clone, changes, kill=kill)

    def force(self, clone):
        self.note(id := self.rng.choice(self.world.steps)["id"])
        clone.settled.clear()
        self.run(clone, options=[f"--force={id}"])

    def clean(self, clone):
        self.note(options := self.rng.choice([[], [], ["--work"], ["--experiments"]]))
        if "--experiments" in options:
            clone.settled = {names: each for names, each in clone.settled.items() if not names}
        status, _, stderr = command(clone.project.folder, "clean", "recipe.yaml", *options)
        assert status == 0, stderr

    def run(self, clone, changes=None, options=(), kill=None):
        changes, lock = changes or {}, clone.project.recipe.with_suffix(".lock")
        corpus = changes.get("corpus", "corpus")
        settings = clone.settings | changes | {"corpus": clone.corpora[corpus]}
        arguments = [f"--set={name}={json.dumps(value)}" for name, value in changes.items()]
        arguments += ["--cache", self.cache] if self.rng.random() < 0.6 else []
        self.note([*map(str, arguments), *options])
        locked = lock.read_bytes() if lock.exists() else None
        status, stdout, stderr = command(
            clone.project.folder, "run", "recipe.yaml", "--json", *arguments, *options, kill=kill
        )
        names = frozenset(changes)
        clone.tried.append((names, settings))
        assert not (changes and locked) or lock.read_bytes() == locked, "the lock has changed"
        if kill and status:
            self.counts["kills that landed"] += 1
            if clone.settled.get(names) != settings:
                clone.settled.pop(names, None)
            return
        assert status == 0, stderr
        steps = {each["id"]: each for each in json.loads(stdout)["steps"]}
        train = steps["train"]
        self.note(f"-> train {train['restored_from'] or train['status']} {train['lineage']}")
        self.counts[f"trainings {train['restored_from'] or train['status']}"] += 1
        if clone.settled.get(names) == settings:
            assert train["status"] == "cached", f"a finished training was lost: {train['reasons']}"
        clone.settled[names] = settings

        unchecked = self.check_lineage(clone, names, steps)
        found, expected = clone.result(), self.fresh(settings)
        differing = [name for name in {*found, *expected} if found.get(name) != expected.get(name)]
        differing = [name for name in differing if name.partition("/")[0] not in unchecked]
        assert not differing, f"unlike a fresh run's: {sorted(differing)}\n{stderr}"
        self.counts["runs compared"] += 1

    def check_lineage(self, clone, names, steps):
        """Returns the steps that rightly differ from a fresh run's."""
        if not (lineage := steps["train"]["lineage"]):
            return set()
        self.counts["runs with a lineage"] += 1
        assert steps["train"]["restored_from"] != "cache", "a continued training was shared"
        now = clone.tried[-1][1]
        assert any(
            earlier - self.world.neutral <= names
            and any(was.get(n) != now.get(n) for n in self.world.may_continue)
            for earlier, was in clone.tried
        ), f"only an experiment can have given the lineage {lineage}"
        if not names:
            lock = yaml.safe_load(clone.project.recipe.with_suffix(".lock").read_text())
            assert lock["steps"]["train"]["lineage"] == lineage
        tainted = {"train"}
        for each in steps.values():
            tainted |= {each["id"]} if tainted.intersection(each["needs"]) else set()
        return tainted

    def fresh(self, settings):
        if (key := json.dumps(settings, sort_keys=True)) not in self.world.fresh:
            with tempfile.TemporaryDirectory() as folder:
                clone = Clone(self.world, Path(folder, "fresh"))
                clone.settings = {name: settings[name] for name in clone.settings}
                clone.write_recipe()
                clone.write_corpus("corpus", settings["corpus"])
                status, _, stderr = command(clone.project.folder, "run", "recipe.yaml")
                assert status == 0, stderr
                self.world.fresh[key] = clone.result()
        return self.world.fresh[key]


def play(world, rng, length, counts):
    """Returns what went wrong, if anything did."""
    folder = Path(tempfile.mkdtemp(prefix="history-"))
    history = History(world, folder, rng, counts)
    try:
        history.play(length)
    except Exception:
        return "\n".join([*history.log, traceback.format_exc(), f"The files are in {folder}"])
    shutil.rmtree(folder)
    return None
