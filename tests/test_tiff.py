import numpy as np
import PIL.Image
import pytest
import tifffile

from msljax import InputError, read_image
from msljax.io.images.reading import frame_count


@pytest.fixture
def pixels(rng):
    return rng.integers(0, 256, (7, 11), np.uint8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "u4", "f2", "f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"byteorder": ">", "compression": "lzw"}])
def test_every_sample_type_keeps_its_values(path, pixels, dtype, options):
    values = (pixels.astype(int) - 128).astype(dtype)
    tifffile.imwrite(path, values, **options)
    np.testing.assert_array_equal(read_image(path).voxels, values.T)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("i2", -1), ("f4", 0)])
def test_white_is_zero_is_inverted(path, pixels, dtype, white):
    tifffile.imwrite(path, white - pixels.astype(dtype), photometric="miniswhite")
    np.testing.assert_array_equal(read_image(path).voxels, pixels.T)


@pytest.mark.parametrize("mode", ["1", "CMYK", "YCbCr", "P"])
def test_other_colours_are_grey_as_in_pillow(path, rng, mode):
    picture = PIL.Image.fromarray(rng.integers(0, 256, (7, 11, 3), np.uint8)).convert(mode)
    picture.save(path)
    np.testing.assert_allclose(
        read_image(path).voxels.T, picture.convert("RGB").convert("L"), atol=1
    )


def test_planes_of_16_bit_colour(path, pixels):
    deep = pixels * np.uint16(200)
    tifffile.imwrite(path, np.stack([deep] * 3), photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(read_image(path).voxels, deep.T)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_is_that_of_a_png_with_the_same_tag(path, pixels, orientation):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    PIL.Image.fromarray(pixels).save(png := path.with_suffix(".png"), exif=exif)
    tifffile.imwrite(path, pixels, extratags=[(0x0112, "H", 1, orientation)])
    np.testing.assert_array_equal(read_image(path).voxels, read_image(png).voxels)


IMAGEJ = {"imagej": True, "resolution": (1 / 500, 1 / 2000)}
OME = {"PhysicalSizeX": 500, "PhysicalSizeY": 2000, "PhysicalSizeZ": 3, "PhysicalSizeZUnit": "mm"}


@pytest.mark.parametrize("axes", ["ZYX", "TZYX", "ZCYX"])
@pytest.mark.parametrize(
    ("options", "metadata"),
    [
        (IMAGEJ, {"unit": "micron", "spacing": 3000}),
        (IMAGEJ, {"unit": "\\u00B5m", "spacing": 3, "zunit": "mm"}),
        (IMAGEJ | {"truncate": True}, {"unit": "um", "spacing": 3000}),
        ({"ome": True}, OME),
    ],
)
def test_a_z_stack_is_a_volume_with_its_spacing(path, rng, axes, options, metadata):
    frames = rng.integers(0, 999, (2, 5, 7, 11), np.uint16)
    stored = {"ZYX": frames[1], "TZYX": frames, "ZCYX": frames.swapaxes(0, 1)}[axes]
    tifffile.imwrite(path, stored, **options, metadata=metadata | {"axes": axes})
    image = read_image(path, frame=None if axes == "ZYX" else 1)
    np.testing.assert_array_equal(image.voxels, frames[1].T)
    np.testing.assert_allclose(image.affine, np.diag([0.5, 2, 3, 1]))


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_stack_without_a_spacing_is_in_pixels_and_times_are_frames(path, pixels, kind):
    tifffile.imwrite(path, np.stack([pixels] * 5), **{kind: True}, metadata={"axes": "ZYX"})
    assert (read_image(path).dim, read_image(path).unit) == (3, "px")
    tifffile.imwrite(path, np.stack([pixels] * 5), **{kind: True}, metadata={"axes": "TYX"})
    assert (read_image(path, frame=4).dim, frame_count(path)) == (2, 5)


def test_a_cine_that_is_cut_short_does_not_just_lose_frames(path, pixels):
    first, *rest = [PIL.Image.fromarray(pixels)] * 6
    first.save(path, save_all=True, append_images=rest)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cut short"):
        frame_count(path)


def test_a_picture_is_read_by_its_content(path, pixels):
    PIL.Image.fromarray(pixels).save(path, "PNG")
    np.testing.assert_array_equal(read_image(path).voxels, pixels.T)
    tifffile.imwrite(png := path.with_suffix(".png"), pixels.view(np.int8))
    np.testing.assert_array_equal(read_image(png).voxels, pixels.view(np.int8).T)


@pytest.mark.parametrize("intercept", [-32768, -33792])
@pytest.mark.parametrize("axes", ["YX", "ZYX"])
def test_signed_imagej_values(path, rng, axes, intercept):
    values = rng.integers(-1000, 1000, (5, 7, 11)[-len(axes) :])
    fields = {"axes": axes, "cf": 0, "c0": float(intercept), "c1": 1.0}
    tifffile.imwrite(path, (values - intercept).astype(np.uint16), imagej=True, metadata=fields)
    np.testing.assert_array_equal(read_image(path).voxels, values.T)
