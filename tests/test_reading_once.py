"""A file is opened, inflated and parsed once for all its frames, slices or series."""

import nibabel
import numpy as np
import pytest

from msljax import Case, Image, InputError, read_image
from msljax.io import images
from msljax.workflows.threads import map_images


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
    opens = counted(monkeypatch, images, "opened")
    last, beyond, first, same, missing = images.images_of(cases)
    assert (last.voxels[0, 0], first.voxels[0, 0], same) == (2, 0, held)
    assert str(beyond) == f"{cine}: it has frames 0 to 2, but no frame 7"
    assert missing.reason == "missing"
    assert len(opens) == 2


def test_cases_in_any_order_are_mapped_file_by_file(tmp_path, rng, monkeypatch):
    cines = [write_cine(tmp_path / f"{name}.nii.gz", 20) for name in "ab"]
    cases = [Case(cines[n % 2], frame=n // 2) for n in rng.permutation(40).tolist()]
    opens = counted(monkeypatch, images, "opened")
    results = dict(map_images(lambda number, image: (number, image.voxels[0, 0]), cases))
    assert results == {number: (number, case.frame) for number, case in enumerate(cases)}
    assert [cases[number].frame for number in results] == [*range(20)] * 2
    assert len(opens) == 2


@pytest.mark.parametrize("given", [None, 3, np.zeros((2, 2)), ["a.png"], b"a.png"])
def test_what_is_no_path_is_refused(given):
    with pytest.raises(InputError, match="expected the path of an image"):
        read_image(given)
