"""What a search of folders finds, and what it says of the rest."""

import errno
from pathlib import Path

import pytest

from msljax import InputError
from msljax.io.inputs import gather_cases, images_in


def write(root, **sizes):
    for name, size in sizes.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(b"x" * size)


def test_files_that_are_passed_over_are_counted_once_for_all_inputs(tmp_path):
    quiet = ["a/1.png", "a/1.txt", "a/.DS_Store", "a/found.csv", "b/2.hdr", "b/2.img", "b/DICOMDIR"]
    write(tmp_path, **dict.fromkeys(quiet, 999), **{"a/notes.txt": 9, "b/study.zip": 99})
    (tmp_path / "a/gone").symlink_to(tmp_path / "nowhere")
    with pytest.warns(UserWarning, match="passed over") as caught:
        cases = gather_cases([tmp_path / "a", tmp_path / "b"])
    assert [case.image.name for case in cases] == ["1.png", "2.hdr"]
    link, files = (str(warning.message) for warning in caught)
    assert link == f"passed over 1 link to nothing: {tmp_path / 'a/gone'}"
    assert files.startswith("passed over 2 files that are no NIfTI")
    assert files.endswith(f"such as {tmp_path / 'b/study.zip'}")


@pytest.mark.parametrize("refused", ["iterdir", "is_file"])
def test_an_unreadable_subfolder_does_not_stop_the_rest(tmp_path, monkeypatch, refused):
    write(tmp_path, **dict.fromkeys(["a/1.png", "lost+found/2.png", "z/3.png"], 1))
    original = getattr(Path, refused)

    def guarded(path):
        if "lost+found" in path.parts:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return original(path)

    monkeypatch.setattr(Path, refused, guarded)
    with pytest.warns(UserWarning, match=r"1 folder that could not be read: .*lost\+found"):
        assert [case.image.name for case in images_in(tmp_path)] == ["1.png", "3.png"]
    with pytest.raises(InputError, match=r"cannot be read \(Permission denied"):
        gather_cases([tmp_path / "lost+found"])
