import dataclasses
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_pose, oblique_affine, random_poses, random_rotations
from lowering import default_precision_products, lowered

from msljax import Image, Pose
from msljax.geometry import corner_distance, ellipse, join_step, overlap, stack
from msljax.imaging import Grid, GridPlan, prepare, sample, work_origin
from msljax.model import Detector, Part
from msljax.stages import (
    Candidates,
    Evaluation,
    Orientations,
    Positions,
    Sieve,
    Sizes,
    Stage,
    Steps,
    cluster,
    run_stage,
    search,
    search_until_sure,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Oracle:
    """Scores by the distance to a known box, and corrects a share of the way to it."""

    truth: Pose
    share: float = 0.0

    def __call__(self, grid, poses):
        step = self.share * poses.step_to(self.truth)
        return Evaluation(-corner_distance(poses, self.truth), step)


def unit_start(dim, size=20.0):
    return Candidates.from_poses(
        Pose(np.zeros((1, dim)), np.eye(dim)[None], np.full((1, dim), size))
    )


def test_the_lattice_covers_an_oblique_image(rng, dim):
    image = Image(rng.uniform(1, 2, (40, 23, 11)[:dim]), oblique_affine(rng, dim))
    grid, parents = prepare(image, GridPlan(1.0)), unit_start(dim).pose
    space = Positions(np.array([6.0]))
    count = int(jax.jit(space.count)(grid, parents))
    sites = np.asarray(jax.jit(space.hypotheses)(grid, parents, np.arange(count))[0].center)
    assert len(np.unique(sites.round(2), axis=0)) == count
    index = np.indices(image.voxels.shape).reshape(dim, -1).T
    voxels = index @ image.affine[:-1, :-1].T + image.affine[:-1, -1] - work_origin(image)
    gaps = np.linalg.norm(voxels[:, None] - sites, axis=-1)
    assert gaps.min(1).max() < 0.55 * 6 * dim**0.5
    assert gaps.min(0).max() < 0.55 * 6 * dim**0.5


@pytest.mark.parametrize(("sure_score", "looks"), [(-99, 1), (-0.1, 2), (1, 4)])
def test_looks_go_on_between_the_sites_until_one_is_sure(rng, dim, sure_score, looks):
    grid = prepare(Image(rng.uniform(1, 2, (30,) * dim), np.eye(dim + 1)), GridPlan(1.0))
    start = unit_start(dim)
    truth = dataclasses.replace(start.pose[0], center=np.array([3.0, 3, 0])[:dim])
    stages = [Stage("any", Positions(np.array([6.0])), Oracle(truth), keep=2)]
    found = jax.jit(lambda grid: search_until_sure(stages, grid, start, 4, sure_score))(grid)
    assert found.valid.tolist() == [True] * 2 * looks + [False] * 2 * (4 - looks)
    assert found.score[0] == pytest.approx(-(18**0.5) if looks == 1 else 0, abs=1e-3)
    assert np.isfinite(cluster(found, 0.1).pose.corners()).all()


@pytest.mark.parametrize("chunk", [3, 16, 1000])
def test_the_running_top_k_equals_a_full_sort(rng, chunk):
    parents, truth = random_poses(rng, 5, 2), random_poses(rng, 1, 2)[0]
    steps = rng.normal(0, 0.3, (11, 5))
    every = stack([parents[p].moved(step) for p in range(5) for step in steps])
    order = np.argsort(corner_distance(every, truth))[:7]
    stage = Stage("any", Steps(steps), Oracle(truth), keep=7, chunk=chunk)
    found = jax.jit(run_stage)(stage, Grid.placeholder(2), Candidates.from_poses(parents))
    assert_same_pose(found.pose, every[order], atol=1e-3)


def test_padding_and_nan_never_survive_as_valid(rng):
    parents = random_poses(rng, 3, 2)
    parents.center[1] = np.nan
    stage = Stage("any", Steps(np.zeros((2, 5))), Oracle(parents[0]), keep=8, chunk=4, passes=2)
    found = jax.jit(run_stage)(stage, Grid.placeholder(2), Candidates.from_poses(parents))
    assert found.valid.tolist() == [True] * 4 + [False] * 4
    assert_same_pose(jax.jit(cluster, static_argnums=1)(found, 0.1).pose, parents[0], atol=1e-3)


def test_separation_keeps_a_rival_instead_of_a_duplicate():
    centers = np.array([[0.0, 0], [0.5, 0], [1, 0], [40, 0]])
    parents = Pose(centers, np.stack([np.eye(2)] * 4), np.full((4, 2), 20.0))
    stage = Stage("any", Steps(np.zeros((1, 5))), Oracle(parents[0]), 2, pool=4, separation=0.1)
    found = jax.jit(run_stage)(stage, Grid.placeholder(2), Candidates.from_poses(parents))
    np.testing.assert_allclose(found.pose.center[:, 0], [0, 40])


def test_each_parent_has_its_own_lattice(rng):
    grid = prepare(Image(rng.uniform(1, 2, (41, 21)), np.eye(3)), GridPlan(1.0))
    space, parents = Positions(np.array([10.0, 20.0])), random_poses(rng, 2, 2)
    assert space.count(grid, parents) == 5 * 3 + 3 * 1
    poses, parent = jax.jit(space.hypotheses)(grid, parents, np.arange(18))
    assert parent.tolist() == [0] * 15 + [1] * 3
    np.testing.assert_allclose(poses.center[15:], [[-20, 0], [0, 0], [20, 0]], atol=1e-5)
    np.testing.assert_allclose(poses.size[15], parents.size[1], rtol=1e-6)


def test_a_pool_gives_every_parent_its_turn(rng):
    parents, steps = random_poses(rng, 2, 2), rng.normal(0, 0.02, (5, 5))
    stage = Stage("any", Steps(steps), Oracle(parents[0]), keep=3, pool=10)
    found = jax.jit(run_stage)(stage, Grid.placeholder(2), Candidates.from_poses(parents))
    assert (corner_distance(found.pose, parents[1]) < 5).tolist() == [False, False, True]


def test_a_search_composes_stages_and_compiles_once_for_all_shapes(rng, dim):
    truth = random_poses(rng, 1, dim, reach=10, sizes=(18, 24))[0]
    turns = np.concatenate([random_rotations(rng, 5, dim), truth.rotation[None]])
    sizes = np.stack([join_step(dim, 0, 0, stretch) for stretch in (-0.1, 0, 0.1)])
    stages = (
        Stage("position", Positions(np.array([4.0])), Oracle(truth), keep=20, chunk=64),
        Stage("orientation", Orientations(turns), Oracle(truth), keep=5),
        Stage("scale", Steps(sizes), Oracle(truth, share=0.9), keep=3, passes=3),
    )
    traces = []

    @jax.jit
    def run(grid):
        traces.append(None)
        return search(stages, grid, unit_start(dim))

    for shape in ((50, 41, 33), (37, 52, 44)):
        grid = prepare(Image(rng.uniform(1, 2, shape[:dim]), np.eye(dim + 1)), GridPlan(1.0))
        grid = dataclasses.replace(grid, voxels=np.resize(grid.voxels, 2**17))
        survivors = jax.device_get(run(grid))
        assert [found.history.shape for found in survivors] == [(20, 1), (5, 2), (3, 3)]
        assert corner_distance(survivors[-1].pose[0], truth) < 0.05
    assert len(traces) == 1


def test_clustering_prefers_support_to_the_single_best_score():
    centers = jnp.array([[90.0, 0], [-1, 0], [0, 0], [4, 0]])
    poses = Pose(centers, np.stack([np.eye(2)] * 4), np.full((4, 2), 50.0))
    found = Candidates(poses, centers[:, None], np.array([0.5, 0, 0, 0]), np.zeros((4, 1)))
    answer = jax.jit(cluster, static_argnums=1)(found, 0.1)
    np.testing.assert_allclose(answer.pose.center, [1, 0], atol=1e-5)
    np.testing.assert_allclose(answer.landmarks, [[1, 0]], atol=1e-5)


def test_clustering_only_padding_gives_no_valid_answer(rng):
    none = dataclasses.replace(
        Candidates.from_poses(random_poses(rng, 3, 2)), score=np.full(3, -np.inf)
    )
    assert not jax.jit(cluster, static_argnums=1)(none, 0.1).valid


def test_undirected_clustering_joins_relabellings(rng):
    pose = random_poses(rng, 1, 2)[0]
    options = pose.relabellings()
    shifted = Pose(
        options.center + [[0, 0], [1, 0], [2, 0], [1, 0]], options.rotation, options.size
    )
    answer = jax.jit(lambda c: cluster(c, 0.2, undirected=True))(Candidates.from_poses(shifted))
    assert_same_pose(answer.pose, Pose(pose.center + [1, 0], pose.rotation, pose.size), atol=1e-4)


def test_geometry_has_no_matmul_of_default_precision(rng, dim):
    """That would be TF32 on a GPU and bfloat16 on a TPU, which no test on a CPU could notice."""
    truth, turns = random_poses(rng, 1, dim)[0], random_rotations(rng, 3, dim)
    spaces = (
        Positions(np.array([4.0])),
        Orientations(turns),
        Steps(np.zeros((2, 4 * dim - 3))),
        Sizes(np.ones((2, dim))),
    )
    stages = [
        Stage("any", space, Oracle(truth, 0.5), 4, pool=6, separation=0.1) for space in spaces
    ]

    def geometry(grid, start, points):
        found = cluster(search(stages, grid, start)[-1], 0.1, undirected=True).pose
        shear = ellipse.shear_of(start.pose, start.pose.step_to(found))
        return sample(grid, found, points), overlap(found, truth), found.to_box(points), shear

    assert default_precision_products(lowered(jnp.matmul, turns, turns))
    text = lowered(geometry, Grid.placeholder(dim), unit_start(dim), np.ones((3, dim)))
    assert not default_precision_products(text)


def test_a_search_with_looks_traces_each_evaluator_once():
    start, traces = unit_start(2), []

    def counting(name):
        def evaluate(grid, poses):
            traces.append(name)
            return Oracle(start.pose[0])(grid, poses)

        return evaluate

    sieves = (Sieve(counting("sieve"), 8),)
    stages = [
        Stage("a", Positions(np.array([6.0])), counting("lattice"), keep=2, sieves=sieves),
        Stage("b", Steps(np.zeros((3, 5))), counting("steps"), keep=2),
    ]
    jax.jit(lambda grid: search_until_sure(stages, grid, start, 4, 0)).trace(Grid.placeholder(2))
    assert traces == ["sieve", "lattice", "steps"]


def test_the_search_imports_no_training_code():
    code = (
        "import sys; from msljax.stages import Boosted, Network, cluster, search_until_sure; "
        "import msljax.rankboost; print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "msljax.stages.looks" in modules
    assert not modules & {"optax", "scipy.special", "msljax.stages.learning", "msljax.methods"}


def test_a_part_warns_of_a_stage_that_does_not_say_what_it_knows_and_limits_only_its_position():
    start, plan = unit_start(2), GridPlan(1.0)
    steps = np.array([[0, 0, 0, 0, 0], [0, 0, 0, 2, 2], [2, 0, 0, 0, 0]])  # none, a size, a shift
    silent = Stage("silent", Steps(steps), Oracle(start.pose[0]), keep=3)
    detector = Detector(start, (silent,), 0.1, False)
    with pytest.warns(UserWarning, match=r"silent .* `Stage\.knows`"):
        part = Part.from_steps(steps[:1], (0,), plan, detector)
    grid = prepare(Image(np.eye(9), np.eye(3)), plan)
    assert jax.jit(Part.candidates)(part, grid, start.pose[0], False).valid.sum() == 2
