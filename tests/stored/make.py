"""Writes the files of one released format, with the code of the commit that released it.

    PYTHONPATH=CHECKOUT python tests/stored/make.py FORMAT [MODEL...]

It uses only what every release has, so it imports nothing from the other tests.
"""

import dataclasses
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import PIL.Image
from scipy import ndimage

import msljax
from msljax.geometry import rotations
from msljax.workflows.phantoms import phantoms

HERE = Path(__file__).parent
TREE = {"nodes": 2, "stumps": 24, "root_stumps": 24, "sieve_rooms": 0}
SAMPLES = {"negatives": 20_000, "positives": 2000, "mined": 20, "mining": 2}
TREES = {**SAMPLES, "images": 100, "per_node": 1024, "features_per_node": 512}
COARSE = {"resolution": 2, "position_step": 4, "position_tolerance": 3}
COARSE |= {"turn_step_deg": 10, "size_step": 8}
AUTO = {
    "effort": 0.08,
    **{name: {"widths": (32, 16)} for name in ("position", "orientation", "scale")},
    "refine": {"widths": (16, 4), "joint": 24},
    "fine": {"widths": (24, 12)},
}
MSL = {
    **COARSE,
    "samples": TREES,
    "position": {**TREE, "sieve_rooms": 500, "keep": 60},
    **{name: {**TREE, "keep": 20} for name in ("orientation", "scale")},
}
FSL = {
    "resolution": 2,
    "samples": TREES,
    "coarse": {**TREE, "root_stumps": 4, "sieve_rooms": 5000, "keep": 300},
    **{name: {**TREE, "keep": 20} for name in ("bootstrap", "fine1", "fine2")},
}
MSDL = {**COARSE, "samples": SAMPLES, "side": 10, "widths": (32, 16), "cascade_widths": 8}
MSDL |= {"cascade": 1, "pruning_steps": 60, "pruning_rounds": 2, "steps": 300, "cascade_steps": 100}
OPTIONS = {
    "auto_2d": {"settings": AUTO, "mirror": "y"},
    "undirected": {"settings": AUTO, "mirror": "y", "undirected": True},
    "auto_3d": {"settings": AUTO},
    "msl_parts": {"method": "msl", "settings": MSL, "mirror": "y", "parts": "base_a+base_b"},
    "fsl": {"method": "fsl", "settings": FSL, "mirror": "y"},
    "msdl": {"method": "msdl", "settings": MSDL, "mirror": "y"},
}


def in_hounsfield_units(case):
    """So that the model has a fixed intensity window."""
    voxels = case.image.voxels.astype(np.int16) * 8 - 1000
    return dataclasses.replace(case, image=msljax.Image(voxels, case.image.affine))


def zoomed(case, factor):
    """So that the model's resolution follows the field of view, as in ultrasound."""
    image = msljax.Image(case.image.voxels, np.diag([factor, factor, 1]) @ case.image.affine)
    pose = msljax.Pose(case.pose.center * factor, case.pose.rotation, case.pose.size * factor)
    return dataclasses.replace(case, image=image, pose=pose, landmarks={})


def training_cases(name):
    if name == "auto_3d":
        return [in_hounsfield_units(case) for case in phantoms(40, dim=3, max_turn_deg=20)]
    cases = phantoms(80, max_turn_deg=30)
    if name == "undirected":
        return list(map(zoomed, cases, np.geomspace(0.6, 1.6, len(cases))))
    return cases


def write_images():
    """Between them they are binned, trimmed, flipped, permuted, oblique, and of three types."""
    (folder := HERE / "images").mkdir()
    plain, fine, floats = (case.image.voxels.T for case in phantoms(3, seed=9, max_turn_deg=30))
    PIL.Image.fromarray(plain).save(folder / "plain.png")
    fine = np.pad(ndimage.zoom(fine, 2.5, order=0), ((21, 8), (0, 13)))
    PIL.Image.fromarray(fine).save(folder / "fine.png")
    PIL.Image.fromarray(floats * np.float32(0.37) - 20).save(folder / "floats.tif")
    rows = "image,spacing", "plain.png,1.6", "fine.png,0.64", "floats.tif,1.6"
    (folder / "2d.csv").write_text("\n".join(rows) + "\n")

    volumes = phantoms(2, dim=3, seed=9, max_turn_deg=20)
    plain, other = (in_hounsfield_units(case).image for case in volumes)
    nibabel.save(nibabel.Nifti1Image(plain.voxels, plain.affine), folder / "plain.nii.gz")
    voxels = np.pad(other.voxels.repeat(4, 0), ((9, 2), (0, 0), (3, 0)), constant_values=-1024)
    turn = np.eye(4)
    turn[:3] = np.c_[rotations.from_vector(np.array([0.05, -0.08, 0.1])), [-300, 120, 800]]
    flipped = np.diag([-0.25, 1, 1, 1])
    affine = (turn @ other.affine @ flipped)[:, [2, 0, 1, 3]]
    oblique = nibabel.Nifti1Image(voxels[::-1].transpose(2, 0, 1), affine)
    nibabel.save(oblique, folder / "oblique.nii.gz")
    (folder / "3d.csv").write_text("image\nplain.nii.gz\noblique.nii.gz\n")


def detect(name, folder, output, *flags):
    table = HERE / "images" / ("3d.csv" if name == "auto_3d" else "2d.csv")
    words = table, f"--model={folder / name}", f"--output={folder / output}", *flags
    subprocess.run([sys.executable, "-m", "msljax", "detect", *words], check=True, cwd=HERE)
    (folder / f".{output}.journal").unlink(missing_ok=True)


def main(version, *names):
    if not (HERE / "images").exists():
        write_images()
    folder = HERE / f"format{version}"
    for name in names or OPTIONS:
        msljax.save(msljax.train(training_cases(name), **OPTIONS[name]), folder / name)
        detect(name, folder, f"{name}.csv")
        if (version, name) == ("3", "auto_3d"):
            detect(name, folder, "cropped.csv", f"--crops={folder}/crops.zarr", "--crop_shape=8")
            labels = [
                dataclasses.replace(
                    case,
                    image=HERE / "images" / file,
                    spacing=1.6,
                    group="007",
                    columns={"Site": "=north, east", "mask": str(HERE / "images" / file)},
                )
                for case, file in zip(phantoms(2), ("plain.png", "floats.tif"), strict=True)
            ]
            msljax.write_cases(labels, folder / "labels.csv")


if __name__ == "__main__":
    main(*sys.argv[1:])
