"""The benchmark sets: models of the default method trained on them, and the peer's answers."""

import itertools
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags

import msljax
from experiments.commands import OPTIONS, PEER_PYTHON, Cost, command, process
from experiments.turning import write_turned

DATA = flags.DEFINE_string("data", None, "The folder of the sets.", required=True)
SETS = flags.DEFINE_list("sets", list(OPTIONS), "Which sets.")
OUTPUT = flags.DEFINE_string("output", "runs", "Where models go. Those that are there are reused.")
PEER = flags.DEFINE_string("peer", None, "The peer's folder, with unet.py and answers/.")
PEER_MINUTES = flags.DEFINE_float("peer_minutes", 10, "Its training. 0 takes its stored answers.")


class Run(NamedTuple):
    """A trained model, the table to test it on, and what training took on how many cores."""

    model: Path
    val: Path
    training: Cost
    cores: int


def table(name: str, part: str) -> Path:
    """A set's "train" or "val"."""
    return Path(DATA.value) / name / f"{part}.csv"


def trained(name: str, seed: int, *, count: int = 0, any_rotation: bool = False) -> Run:
    """Trains on `count` cases from randomly chosen groups, or with 0 on all."""
    output, train, val = Path(OUTPUT.value), table(name, "train"), table(name, "val")
    model, options = f"{name}-{seed}", [*OPTIONS.get(name, []), f"--seed={seed}"]
    if count:
        model += f"-{count}"
        train = _some_groups(train, count, seed, output / f"{model}.train.csv")
    if any_rotation:
        model, options = f"{model}-any_rotation", [*options, "--any_rotation", "--boxes_only"]
        val = write_turned(val, output / f"{name}-turned")
    if not (record := output / f"{model}.cost.json").exists():
        cost = command("train", train, f"--model={output / model}", "--overwrite", *options)
        record.write_text(json.dumps([*cost, len(os.sched_getaffinity(0))]))
    *cost, cores = json.loads(record.read_text())
    return Run(output / model, val, Cost(*cost), cores)


def found(run: Run, *, boxes_only: bool = False) -> Path:
    """The table that `msljax detect` writes for val, with its masks."""
    stem = run.model.with_name(f"{run.model.name}-{'boxes' if boxes_only else 'masks'}")
    if not (path := stem.with_name(f"{stem.name}.csv")).exists():
        option = "--boxes_only" if boxes_only else f"--masks={stem}"
        command("detect", run.val, f"--model={run.model}", f"--output={path}", option)
    return path


def errors(name: str, run: Run, *, boxes_only: bool = False) -> dict[str, Any]:
    """The figures of `msljax.evaluate` for that table."""
    answers = found(run, boxes_only=boxes_only)
    return msljax.evaluate(run.val, answers, undirected=_is_undirected(name))


def peer_found(name: str) -> tuple[Path, Cost | None]:
    """The peer's table, and what its training and answering took, if it was run."""
    folder, cost = Path(PEER.value) / "answers", None
    if PEER_MINUTES.value:
        folder = Path(OUTPUT.value) / f"peer-{PEER_MINUTES.value:g}"
        if not (record := folder / f"{name}.cost.json").exists():
            words = Path(PEER.value) / "unet.py", Path(DATA.value) / name, folder
            record.write_text(json.dumps(process(PEER_PYTHON.value, *words, PEER_MINUTES.value)))
        cost = Cost(*json.loads(record.read_text()))
    return folder / f"{name}_val.csv", cost


def peer_errors(name: str) -> dict[str, Any]:
    """The figures of `msljax.evaluate` for that table."""
    return msljax.evaluate(table(name, "val"), peer_found(name)[0], undirected=_is_undirected(name))


def mean_of_structures(errors: dict[str, Any], key: str) -> float:
    """A mask's mean "dice", "surface" or "hd95"."""
    return float(np.mean([own[key]["mean"] for own in errors["structures"].values()]))


def _is_undirected(name: str) -> bool:
    return "--undirected" in OPTIONS.get(name, [])


def _some_groups(whole: Path, count: int, seed: int, path: Path) -> Path:
    groups: dict[object, list[msljax.Case]] = {}
    for case in msljax.read_cases(whole):
        groups.setdefault(case.group or case.key, []).append(case)
    members = list(groups.values())
    order = np.random.default_rng(seed).permutation(len(members))
    cases = itertools.chain.from_iterable(members[number] for number in order)
    msljax.write_cases(itertools.islice(cases, count), path, overwrite=True)
    return path
