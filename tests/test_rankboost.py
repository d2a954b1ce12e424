import itertools

import jax
import numpy as np
import pytest
import shapely
from helpers import random_poses
from scipy import optimize, spatial

from msljax.geometry import corner_distance, overlap
from msljax.rankboost import best_box, rank_boost, ranking_features, ranking_loss, train_aggregation
from msljax.stages import Candidates


def plain_overlap(a, b):
    if a.dim == 2:
        first, second = (shapely.MultiPoint(box.corners()).convex_hull for box in (a, b))
        return first.intersection(second).area / first.union(second).area
    normals = np.concatenate([sign * box.rotation.T for box in (a, b) for sign in (1, -1)])
    bounds = np.concatenate(
        [s * box.center @ box.rotation + box.size / 2 for box in (a, b) for s in (1, -1)]
    )
    deepest = optimize.linprog(
        [0, 0, 0, -1], np.c_[normals, np.ones(12)], bounds, bounds=(None, None)
    )
    if deepest.x[3] < 1e-6:
        return 0
    corners = spatial.HalfspaceIntersection(np.c_[normals, -bounds], deepest.x[:3]).intersections
    shared = spatial.ConvexHull(corners).volume
    return shared / (a.size.prod() + b.size.prod() - shared)


def test_overlap_equals_shapely_and_qhull(rng, dim):
    a, b = (random_poses(rng, 60, dim, reach=25) for _ in "ab")
    wanted = [plain_overlap(a[n], b[n]) for n in range(60)]
    assert min(wanted) == 0 < np.median(wanted)
    np.testing.assert_allclose(overlap(a, b), wanted, atol=1e-9)
    np.testing.assert_allclose(jax.jit(overlap)(b, a), wanted, atol=1e-5)


def test_overlap_of_boxes_that_share_faces(rng, dim):
    box = random_poses(rng, 20, dim)
    steps = np.zeros((4, 1, 4 * dim - 3))
    steps[1, 0, 0], steps[2, 0, dim - 1], steps[3, 0, -1] = 0.5, 1, np.log(2)
    found = jax.jit(overlap)(box.moved(steps), box)
    np.testing.assert_allclose(found.T, [[1, 1 / 3, 0, 1 / 2]] * 20, atol=1e-4)


def candidates(rng, count, dim=2):
    score = np.sort(rng.normal(size=count))[::-1]
    poses = random_poses(rng, count, dim, reach=20)
    return Candidates(poses, np.zeros((count, 0, dim)), score, score[:, None])


@pytest.mark.parametrize(("count", "parts", "features"), [(100, 2, 1096), (7, 3, 94), (1, 1, 4)])
def test_the_number_of_ranking_features(rng, dim, count, parts, features):
    boxes = candidates(rng, count, dim)
    like = jax.eval_shape(ranking_features, boxes, [boxes] * parts, np.zeros((parts, dim)))
    assert like.shape == (count, features)


def test_ranking_features_come_in_the_papers_order(rng):
    boxes, parts = candidates(rng, 6), [candidates(rng, 6), candidates(rng, 6)]
    places = np.array([[0.5, 0], [-0.5, 0]])
    found = jax.jit(ranking_features)(boxes, parts, places)

    def angle(a, b):
        return np.arccos(np.clip(a.rotation[:, 0] @ b.rotation[:, 0], -1, 1))

    for number in range(6):
        a = boxes.pose[number]
        others = [
            (
                c.score,
                np.linalg.norm(a.center - c.pose.center),
                angle(a, c.pose),
                plain_overlap(a, c.pose),
                corner_distance(a, c.pose),
            )
            for c in (boxes[n] for n in range(6) if n != number)
        ]
        wanted = [boxes.score[number], *np.ravel(sorted(others, key=lambda row: row[4]))]
        for part, place in zip(parts, places, strict=True):
            expected = a.center + a.rotation @ (place * a.size)
            rows = [
                (c.score, np.linalg.norm(expected - c.pose.center), angle(a, c.pose))
                for c in (part[n] for n in range(6))
            ]
            wanted += list(np.ravel(sorted(rows, key=lambda row: row[1])))
        np.testing.assert_allclose(found[number], wanted, atol=1e-3)


@pytest.fixture
def lists(rng):
    features = rng.normal(size=(5, 12, 8)) * rng.uniform(0.1, 30, 8) + rng.normal(0, 50, (5, 1, 8))
    relevance = (features / features.std(1, keepdims=True)) @ rng.normal(size=8)
    relevance = np.round(relevance + rng.normal(size=(5, 12)))
    features[0, -3:], relevance[0, -3:] = np.nan, np.nan
    return features, relevance


def test_rankboost_equals_a_plain_version_on_listed_pairs(lists):
    features, relevance = lists
    gaps = np.array([
        features[image, low] - features[image, high]
        for image, low, high in itertools.product(range(5), range(12), range(12))
        if relevance[image, high] > relevance[image, low]
    ])  # fmt: skip
    ranker, weights = rank_boost(features, relevance), np.full(len(gaps), 1 / len(gaps))
    assert len(ranker.alpha) == 25
    for number in range(6):
        feature = ((weights @ gaps) ** 2 / (weights @ gaps**2)).argmax()
        gap = gaps[:, feature]
        best = optimize.minimize_scalar(lambda a, w=weights, g=gap: w @ np.exp(a * g), (0, 1e-3))
        assert ranker.feature[number] == feature
        assert ranker.alpha[number] == pytest.approx(best.x, rel=5e-3)
        assert ranker.z[number] == pytest.approx(best.fun, rel=1e-3)
        weights = weights * np.exp(best.x * gap) / best.fun


def test_the_ranking_loss_is_at_most_the_product_of_the_normalisers(lists):
    features, relevance = lists
    ranker = jax.device_get(rank_boost(features, relevance))
    for rounds in (1, 5, 25):
        early = jax.tree.map(lambda leaf, n=rounds: leaf[:n], ranker)
        assert 0 < ranking_loss(early(features), relevance) <= early.z.prod() < 1


def test_rankboost_on_one_matrix_that_is_separable_constant_or_all_tied(rng):
    features = np.c_[np.ones(30), rng.normal(size=(30, 2))]
    ranker = rank_boost(features, -features[:, 2])
    assert ranking_loss(ranker(features), -features[:, 2]) == 0
    tied = rank_boost(features, np.zeros(30))
    assert (tied.alpha == 0).all()


def test_support_from_a_part_overrules_a_wrong_best_score(rng):
    def scene():
        truth = random_poses(rng, 1, 2)[0]
        steps = rng.normal(0, 0.02, (8, 5))
        steps[rng.permutation(8)[:4], 1] += 1.5  # as many on a look-alike
        tips = truth.moved(rng.normal([0.5, 0, 0, 0, 0], 0.03, (8, 5)))
        score = np.r_[np.sort(rng.normal(size=7))[::-1], -np.inf]
        boxes, part = (
            Candidates(p, np.zeros((8, 0, 2)), score, score[:, None])
            for p in (truth.moved(steps), tips)
        )
        return boxes, [part], truth

    places, scenes = np.array([[0.5, 0]]), [scene() for _ in range(30)]
    boxes, parts, truth = jax.tree.map(lambda *leaves: np.stack(leaves), *scenes[:20])
    ranker = train_aggregation(boxes, parts, places, truth)
    for boxes, parts, truth in scenes[20:]:
        best = int(jax.jit(best_box)(ranker, boxes, parts, places))
        assert best < 7
        assert corner_distance(boxes.pose[best], truth) < 0.2 * truth.size.max()
