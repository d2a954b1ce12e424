"""A file is opened, inflated and parsed once for all its frames, slices or series."""

import gzip
import os
import pathlib

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk  # noqa: N813
import tifffile
from dicom_files import dataset, geometry, item, save, write_series
from helpers import random_poses
from pydicom import uid

from msljax import Case, Image, InputError, read_image
from msljax.imaging import GridPlan, prepare
from msljax.io.images import itk, reading
from msljax.io.inputs import frames_of, gather_cases
from msljax.methods import Fingerprint
from msljax.stages import Symmetry
from msljax.workflows.image_mapping import imap_images
from msljax.workflows.inference import streaming
from msljax.workflows.training import shards as training_grids


def counted(monkeypatch, home, name):
    """The arguments of every call of a function from now on."""
    calls, original = [], getattr(home, name)

    def function(*arguments, **options):
        calls.append(arguments)
        return original(*arguments, **options)

    monkeypatch.setattr(home, name, function)
    return calls


def write_cine(path, frames):
    """Every voxel of a frame holds the frame's number."""
    voxels = np.ones((6, 5, 1, 1), np.int16) * np.arange(frames, dtype=np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), path)
    return path


def test_consecutive_cases_share_an_opening_and_keep_their_own_errors(tmp_path, monkeypatch):
    cine, held = write_cine(tmp_path / "a.nii.gz", 3), Image.from_pixels(np.ones((2, 3)))
    cases = [Case(cine, frame=frame) for frame in (2, 7, 0)] + [Case(held), Case(tmp_path / "no")]
    opens = counted(monkeypatch, reading, "opened")
    last, beyond, first, same, missing = reading.images_of(cases)
    assert (last.voxels[0, 0], first.voxels[0, 0], same) == (2, 0, held)
    assert str(beyond) == f"{cine}: it has frames 0 to 2, but no frame 7"
    assert missing.reason == "missing"
    assert len(opens) == 2


def test_cases_in_any_order_are_mapped_file_by_file(tmp_path, rng, monkeypatch):
    cines = [write_cine(tmp_path / f"{name}.nii.gz", 20) for name in "ab"]
    cases = [Case(cines[n % 2], frame=n // 2) for n in rng.permutation(40).tolist()]
    opens = counted(monkeypatch, reading, "opened")
    results = dict(imap_images(lambda number, image: (number, image.voxels[0, 0]), cases))
    assert results == {number: (number, case.frame) for number, case in enumerate(cases)}
    assert [cases[number].frame for number in results] == [*range(20)] * 2
    assert len(opens) == 2


@pytest.mark.parametrize("given", [None, 3, np.zeros((2, 2)), ["a.png"], b"a.png"])
def test_what_is_no_path_is_refused(given):
    with pytest.raises(InputError, match="expected the path of an image"):
        read_image(given)


def planes_in(folder):
    """Everything in a folder, read as detection does."""
    cases = [frame for case in gather_cases([folder]) for frame in frames_of(case)]
    volumes = [image.voxels for image in reading.images_of(cases)]
    return np.concatenate([np.atleast_3d(volume) for volume in volumes], -1).T


@pytest.fixture
def planes(rng):
    return rng.integers(0, 999, (30, 40, 50), np.uint16)


@pytest.mark.parametrize("step", [1, -1], ids=["forwards", "backwards"])
def test_a_gzipped_cine_is_not_inflated_for_each_frame(tmp_path, planes, monkeypatch, step):
    nibabel.save(
        nibabel.Nifti1Image(planes.T[:, :, None], np.eye(4)), path := tmp_path / "a.nii.gz"
    )
    starts = counted(monkeypatch, gzip._GzipReader, "_read_gzip_header")
    read = reading.images_of(Case(path, frame=frame) for frame in range(30)[::step])
    np.testing.assert_array_equal([image.voxels.T for image in read], planes[::step])
    assert len(starts) < 10


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_an_itk_cine_is_read_once(tmp_path, planes, monkeypatch, name):
    sitk.WriteImage(sitk.GetImageFromArray(planes[:, None], False), tmp_path / name, True)
    reads = counted(monkeypatch, itk, "read_whole")
    np.testing.assert_array_equal(planes_in(tmp_path), planes)
    assert len(reads) == 1


def test_tiff_pages_are_parsed_to_count_and_to_read_them(tmp_path, planes, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", planes, metadata=None)
    opens = counted(monkeypatch, tifffile.TiffFile, "__init__")
    np.testing.assert_array_equal(planes_in(tmp_path), planes)
    assert len(opens) == 2


@pytest.mark.parametrize("syntax", [None, uid.RLELossless])
@pytest.mark.parametrize("is_volume", [False, True])
def test_a_multi_frame_file_is_not_parsed_for_each(
    tmp_path, planes, monkeypatch, syntax, is_volume
):
    made = dataset(planes, **geometry(np.eye(4)))
    if is_volume:
        places = ([item(ImagePositionPatient=[0, 0, z])] for z in range(30))
        made.PerFrameFunctionalGroupsSequence = [item(PlanePositionSequence=p) for p in places]
    if syntax:
        made.compress(syntax)
    save(made, tmp_path / "a.dcm")
    parses = counted(monkeypatch, pydicom.filereader, "read_partial")
    np.testing.assert_array_equal(planes_in(tmp_path), planes)
    assert len(parses) == 4  # to find it, to count its frames, and its header and pixels to read it


def test_each_series_looks_only_at_its_own_files_and_sees_changes(tmp_path, rng, monkeypatch):
    voxels = rng.integers(0, 99, (4, 3, 2), np.int16)
    for series in range(1, 21):
        files = write_series(tmp_path, voxels, np.eye(4), rng, SeriesInstanceUID=f"1.{series}")
    os.utime(tmp_path, (0, 0))
    cases = gather_cases([tmp_path])
    listings = counted(monkeypatch, pathlib.Path, "iterdir")
    stats = counted(monkeypatch, pathlib.Path, "stat")
    assert [image.voxels.shape for image in reading.images_of(cases)] == [(4, 3, 2)] * 20
    assert not listings
    assert len(stats) <= 10 * 20

    def last_height():
        image = read_image(tmp_path, series="1.20")
        return image.to_world(np.subtract(image.voxels.shape, 1))[2]

    save(dataset(voxels[..., 1].T, **geometry(np.eye(4), 5), SeriesInstanceUID="1.20"), files[1])
    assert last_height() == 5
    added = dataset(voxels[..., 1].T, **geometry(np.eye(4), 10), SeriesInstanceUID="1.20")
    save(added, tmp_path / "new")
    assert last_height() == 10


def test_a_task_ends_where_a_file_does():
    lengths = {"a": 3, "b": 20, "c": 1, "d": 200}
    cases = [Case(name, frame=n) for name, count in lengths.items() for n in range(count)]
    assert [len(task) for task in streaming._tasks(cases, 4, dim=3)] == [23, 129, 72]


@pytest.mark.parametrize("shard_voxels", [10**9, 30_000], ids=["in memory", "in shards"])
def test_shuffled_training_opens_each_cine_once(tmp_path, rng, monkeypatch, shard_voxels):
    cases = []
    for name in "abc":
        frames = rng.integers(0, 99, (40, 50, 1, 10), np.int16)
        nibabel.save(nibabel.Nifti1Image(frames, np.eye(4)), path := tmp_path / f"{name}.nii.gz")
        cases += [Case(path, frame=frame) for frame in range(10)]
    pose, plan = random_poses(rng, 30, 2), GridPlan(1.0)
    fingerprint = Fingerprint(pose, np.zeros((30, 0, 2)), [], Symmetry(), False)
    wanted = [prepare(image, plan).voxels for image in reading.images_of(cases)]
    monkeypatch.setattr(training_grids, "_SHUFFLED_FROM", 5)
    monkeypatch.setattr(training_grids, "_LEAST_IN_A_SHARD", 1)
    monkeypatch.setattr(training_grids, "SHARD_VOXELS", shard_voxels)
    opens = counted(monkeypatch, reading, "opened")
    with training_grids.training_shards(
        cases, fingerprint, plan, lambda _: None, tmp_path
    ) as shards:
        assert (len(opens), len(shards.members) > 1) == (3, shard_voxels < 10**9)
        assert set(np.ravel(shards.members)) == set(range(30))
        assert (np.diff(shards.members[0]) < 0).sum() >= 3  # still shuffled
        for number, members in enumerate(shards.members):
            data = shards.load(number)
            np.testing.assert_allclose(data.pose.size, pose.size[members], rtol=1e-6)
            voxels, starts = np.asarray(data.grid.voxels), np.asarray(data.grid.start)[:, 0]
            for start, member in zip(starts, members, strict=True):
                np.testing.assert_array_equal(voxels[start:][: wanted[member].size], wanted[member])
