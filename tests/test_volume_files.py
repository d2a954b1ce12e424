"""NRRD, MetaImage and Zarr."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
import tensorstore
from helpers import itk_image, oblique_affine

from msljax import Image, InputError, read_image
from msljax.io.images.reading import files_of
from msljax.io.inputs import gather_cases


@pytest.fixture
def voxels(rng):
    return rng.integers(-999, 999, (7, 6, 5)).astype(np.int16)


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd"])
def test_lps_formats_give_the_same_world(tmp_path, rng, voxels, suffix):
    image = Image(voxels, oblique_affine(rng, 3))
    sitk.WriteImage(itk_image(image), path := tmp_path / f"a{suffix}", useCompression=True)
    np.testing.assert_array_equal(read_image(path).voxels, voxels)
    np.testing.assert_allclose(read_image(path).affine, image.affine, atol=1e-6)
    assert [case.image for case in gather_cases([tmp_path])] == [path]


def nrrd(path, voxels, *lines):
    head = [
        "NRRD0005",
        "type: short",
        f"dimension: {voxels.ndim}",
        "encoding: raw",
        "endian: little",
    ]
    head += [f"sizes: {' '.join(map(str, voxels.shape))}", *lines, "", ""]
    path.write_bytes("\n".join(head).encode() + voxels.tobytes("F"))
    return path


def test_nrrd_in_ras_in_microns_with_frames_or_without_spacing(tmp_path, voxels):
    space = (
        "space: right-anterior-superior",
        "space origin: (1000,2000,3000)",
        'space units: "um" "um" "um"',
    )
    directions = (
        "space directions: none (500,0,0) (0,2000,0) (0,0,3000)",
        "kinds: list domain domain domain",
    )
    image = read_image(
        nrrd(tmp_path / "a.nrrd", np.stack([voxels, voxels + 1]), *space, *directions), frame=1
    )
    np.testing.assert_array_equal(image.voxels, voxels + 1)
    np.testing.assert_allclose(
        image.affine, nibabel.affines.from_matvec(np.diag([0.5, 2, 3]), [1, 2, 3])
    )
    assert read_image(nrrd(tmp_path / "b.nrrd", voxels)).unit == "px"
    flat = read_image(nrrd(tmp_path / "c.nrrd", voxels[..., 0], "spacings: 0.5 2"))
    np.testing.assert_array_equal(flat.voxels, voxels[..., 0])
    np.testing.assert_allclose(flat.affine, np.diag([0.5, 2, 1]))


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_truncated_file_is_refused(tmp_path, rng, suffix, compressed):
    image = itk_image(Image(rng.normal(size=(20, 20, 20)), np.eye(4)))
    sitk.WriteImage(image, path := tmp_path / f"a{suffix}", useCompression=compressed)
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="cut short"):
        read_image(path)


def zarr_array(path, array, version):
    spec = {"driver": "zarr3" if version == 3 else "zarr", "kvstore": f"file://{path}/"}
    tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape).result()[...] = array


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_with_scale_and_translation(tmp_path, voxels, version):
    store = tmp_path / "a.ome.zarr"
    zarr_array(store / "s0", np.stack([voxels.T, voxels.T + 1])[:, None], version)
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "centimeter"} for name in "zyx"]
    own = [
        {"type": "scale", "scale": [1, 1, 3, 2, 1]},
        {"type": "translation", "translation": [0, 0, 6, 5, 4]},
    ]
    common = [{"type": "scale", "scale": [1, 1, 0.1, 0.1, 0.1]}]
    finest = {"path": "s0", "coordinateTransformations": own}
    scales = {
        "multiscales": [{"axes": axes, "datasets": [finest], "coordinateTransformations": common}]
    }
    files = {".zgroup": {"zarr_format": 2}, ".zattrs": scales}
    if version == 3:
        files = {
            "zarr.json": {"zarr_format": 3, "node_type": "group", "attributes": {"ome": scales}}
        }
    for name, content in files.items():
        (store / name).write_text(json.dumps(content))
    image = read_image(store, frame=1)
    np.testing.assert_array_equal(image.voxels, voxels + 1)
    np.testing.assert_allclose(
        image.affine, nibabel.affines.from_matvec(np.diag([1, 2, 3]), [4, 5, 6])
    )
    assert [case.image for case in gather_cases([tmp_path])] == [store]


def test_a_plain_zarr_array_has_a_spacing_only_if_it_says_so(tmp_path, voxels):
    zarr_array(store := tmp_path / "a.zarr", voxels.T, 2)
    assert read_image(store).unit == "px"
    (store / ".zattrs").write_text(json.dumps({"scale": [3, 2, 0.5], "translation": [0, 0, 9]}))
    np.testing.assert_array_equal(read_image(store).voxels, voxels)
    np.testing.assert_allclose(read_image(store).to_world([1, 1, 1]), [9.5, 2, 3])


def test_an_image_s_files_include_its_chunks_or_detached_voxels(tmp_path, voxels):
    zarr_array(store := tmp_path / "a.zarr", voxels.T, 3)
    assert store / "c/0/0/0" in files_of(store)
    for name in ("b.mhd", "c.nhdr"):
        sitk.WriteImage(sitk.GetImageFromArray(voxels), header := tmp_path / name)
        assert files_of(header) == [header, header.with_suffix(".raw")]


def test_limits_are_checked_on_the_header(tmp_path, voxels):
    (tmp_path / "many.mha").write_text(
        "NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    with pytest.raises(InputError, match="1,073,741,824 voxels"):
        read_image(tmp_path / "many.mha")
    with pytest.raises(InputError, match="limit of 10,000 mm"):
        read_image(nrrd(tmp_path / "wide.nrrd", voxels, "spacings: 1 5000 1"))


def test_nrrd_axes_of_time_and_of_other_units_are_not_taken_for_millimetres(tmp_path, voxels):
    path = tmp_path / "a.nrrd"
    frame = read_image(nrrd(path, voxels, "kinds: space space time", "spacings: 1 2 33"), frame=4)
    np.testing.assert_array_equal(frame.voxels, voxels[..., 4])
    mixed = read_image(nrrd(path, voxels, "spacings: 1 2 3", 'units: "mm" "mm" "cm"'))
    np.testing.assert_allclose(mixed.spacing, [1, 2, 30])
    assert read_image(nrrd(path, voxels, "spacings: nan nan nan")).unit == "px"


def test_damaged_compressed_data_are_never_read_as_voxels(tmp_path, rng):
    image = itk_image(Image(rng.integers(0, 9, (20, 20, 20), np.uint8), np.eye(4)))
    sitk.WriteImage(image, path := tmp_path / "a.mha", useCompression=True)
    content = path.read_bytes()
    path.write_bytes(content[:-900] + bytes(40) + content[-860:])
    with pytest.raises(InputError, match="damaged"):
        read_image(path)


@pytest.mark.parametrize("place", [0, 3])
@pytest.mark.parametrize("kind", ["list", "time"])
def test_a_sequence_with_its_time_axis_first_or_last(tmp_path, voxels, place, kind):
    def field(name, in_space, in_time):
        return f"{name}: {' '.join([*in_space[:place], in_time, *in_space[place:]])}"

    lines = [field("kinds", ["domain"] * 3, kind)]
    if kind == "list":
        steps = field("space directions", ["(1,0,0)", "(0,2,0)", "(0,0,3)"], "none")
        lines += ["space: left-posterior-superior", steps, field("units", ['""'] * 3, '"s"')]
    else:
        lines += [field("spacings", ["1", "2", "0.3"], "40")]
        lines += [field("units", ['""', '""', '"cm"'], '"s"')]
    frames = np.stack([voxels, voxels + 1, voxels + 2], place)
    image = read_image(nrrd(tmp_path / "a.seq.nrrd", frames, *lines), frame=1)
    np.testing.assert_array_equal(image.voxels, voxels + 1)
    np.testing.assert_allclose(image.affine, np.diag([-1, -2, 3, 1]))


def test_a_2d_cine_with_time_first_is_no_volume(tmp_path, voxels):
    path = nrrd(tmp_path / "a.nrrd", voxels, "kinds: time space space", "spacings: 33 1 2")
    np.testing.assert_array_equal(read_image(path, frame=4).voxels, voxels[4])
    np.testing.assert_allclose(read_image(path, frame=4).spacing, [1, 2])


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("shape", [(6, 7), (5, 6, 7)])
def test_a_colour_nrrd_is_one_grey_image(tmp_path, rng, shape, channels):
    values = rng.integers(0, 256, shape, np.uint8)
    colours = values[..., None].repeat(channels, -1)
    sitk.WriteImage(sitk.GetImageFromArray(colours, isVector=True), path := tmp_path / "a.nrrd")
    np.testing.assert_array_equal(read_image(path).voxels, values.T)


def ome_store(store, voxels, **fields):
    zarr_array(store / "0", voxels.T, 2)
    finest = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [3, 2, 1]}]}
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    scales = {"datasets": [finest], **{name: make(axes) for name, make in fields.items()}}
    (store / ".zgroup").write_text(json.dumps({"zarr_format": 2}))
    (store / ".zattrs").write_text(json.dumps({"multiscales": [scales]}))
    return store


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [
        ({"coordinateSystems": lambda axes: [{"axes": axes}]}, "with coordinate systems"),
        ({"version": lambda _: "0.9"}, "of version 0.9"),
        ({"axes": lambda axes: [{"name": "z"}, *axes[1:]]}, "only some of its axes have a unit"),
    ],
)
def test_ome_zarr_whose_units_are_not_understood_is_refused(tmp_path, voxels, fields, refusal):
    with pytest.raises(InputError, match=refusal):
        read_image(ome_store(tmp_path / "a.zarr", voxels, **fields))


def test_a_group_of_images_is_refused_by_its_layout(tmp_path, voxels):
    inner = ome_store(tmp_path / "0", voxels, axes=lambda axes: axes)
    (tmp_path / ".zgroup").write_text(json.dumps({"zarr_format": 2}))
    (tmp_path / ".zattrs").write_text(json.dumps({"bioformats2raw.layout": 3}))
    with pytest.raises(InputError, match="bioformats2raw"):
        read_image(tmp_path)
    np.testing.assert_allclose(read_image(inner).spacing, [1e-3, 2e-3, 3e-3])


@pytest.mark.parametrize("units", [{"unit": "um"}, {"units": ["um"] * 3}])
def test_the_units_of_a_plain_zarr_array(tmp_path, voxels, units):
    zarr_array(store := tmp_path / "a.zarr", voxels.T, 2)
    (store / ".zattrs").write_text(json.dumps({"scale": [3000, 2000, 500], **units}))
    np.testing.assert_allclose(read_image(store).spacing, [0.5, 2, 3])


@pytest.mark.parametrize(
    ("axes", "spacing"),
    [
        ([{"name": name, "unit": "micrometer"} for name in "zyx"], [0.01, 0.02, 0.03]),
        ([{"name": name, "unit": "um"} for name in ("plane", "row", "col")], [0.01, 0.02, 0.03]),
        (["x", "y", "z"], [30, 20, 10]),
    ],
)
def test_the_axes_of_a_plain_zarr_array(tmp_path, voxels, axes, spacing):
    zarr_array(store := tmp_path / "a.zarr", voxels if axes[0] == "x" else voxels.T, 2)
    (store / ".zattrs").write_text(json.dumps({"scale": [30, 20, 10], "axes": axes}))
    np.testing.assert_array_equal(read_image(store).voxels, voxels)
    np.testing.assert_allclose(read_image(store).spacing, spacing)
