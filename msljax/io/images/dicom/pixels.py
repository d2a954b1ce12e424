"""The pixels of DICOM slices, as grey values in the modality's unit. Through pydicom."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from msljax.errors import InputError
from msljax.io.images.dicom.slices import Slice, read_dataset
from msljax.io.images.opened import grey, stacked

# Left to itself, pydicom would use GDCM for all of these, and that can end the process on bad data.
_DECODERS = {"50": "pillow", "80": "pyjpegls", "81": "pyjpegls", "90": "pillow", "91": "pillow"}
_PIXEL_FIELDS = "PixelData", "FloatPixelData", "DoubleFloatPixelData"
_HELD_BYTES = 2**24  # uncompressed pixels beyond this stay on the disk until their frame is read
_UNDEFINED_LENGTH = 0xFFFFFFFF
_EMPTY_VALUES = 0, -1000, -1024  # no signal, and air in Hounsfield units


class Pixels:
    """Reads the slices of one image or cine. A file of several slices is parsed only once."""

    def __init__(self, *, names_files: bool) -> None:
        self._names_files = names_files
        self._parsed: dict[Path, _File] = {}

    def stack(self, slices: Sequence[Slice]) -> np.ndarray:
        """Slices by rows by columns. Padding takes the darkest value that was measured."""
        # A cine is read in order, so the files that this frame does not need are done with.
        self._parsed = {s.path: self._parsed[s.path] for s in slices if s.path in self._parsed}
        paddings: list[np.ndarray | None] = []

        def planes() -> Iterator[np.ndarray]:
            for plane, padding in map(self._plane, slices):
                paddings.append(padding)
                yield plane

        values = stacked(planes(), len(slices))
        if all(padding is None for padding in paddings):
            return values
        nowhere = np.zeros(values.shape[1:], bool)
        is_padding = np.stack([nowhere if padding is None else padding for padding in paddings])
        if is_padding.any() and not is_padding.all():
            darkest, padded = values[~is_padding].min(), values[is_padding]
            if padded.max() > darkest or not np.isin(padded, _EMPTY_VALUES).all():
                values[is_padding] = darkest
        return values

    def _plane(self, one: Slice) -> tuple[np.ndarray, np.ndarray | None]:
        try:
            file = self._parsed.get(one.path) or _File(one.path)
            if file.count > 1:
                self._parsed[one.path] = file
            stored = file.stored(one.number)
            return _grey(stored, file.header, one.rescale), _is_padding(stored, file.header)
        except InputError:
            raise
        except Exception as error:
            name = f"{one.path.name}: " if self._names_files else ""
            raise ValueError(f"{name}{error}") from error


class _File:
    """A parsed file, from which any frame is decoded without passing the others."""

    def __init__(self, path: Path) -> None:
        from pydicom import encaps, pixels

        self._path, self.header = path, read_dataset(path, defer_size=_HELD_BYTES)
        self._syntax = syntax = self.header.file_meta.TransferSyntaxUID
        self._decoder = pixels.get_decoder(syntax)
        if not (name := next((name for name in _PIXEL_FIELDS if name in self.header), "")):
            raise ValueError("it ends before its pixels")
        field = self.header.get_item(name, keep_deferred=True)
        self._options = pixels.as_pixel_options(self.header, pixel_keyword=name, pixel_vr=field.VR)
        self.count = self._options["number_of_frames"]
        self._start: int | None = None
        if syntax.is_compressed:
            offsets = self._options.pop("extended_offsets", None)
            frames = encaps.generate_frames(
                self.header[name].value, number_of_frames=self.count, extended_offsets=offsets
            )
            self._frames = list(frames)
            del self.header[name]
        elif field.length == _UNDEFINED_LENGTH:
            message = "its pixels are compressed, but its header does not say how; export it again"
            raise InputError(message, "unsupported")
        elif field.value is None and not syntax.is_deflated and not self.header.buffer:
            self._start = field.value_tell
            needed = pixels.utils.get_expected_length(self.header)
            if min(field.length, path.stat().st_size - field.value_tell) < needed:
                raise ValueError("it ends before its last pixel")

    def stored(self, number: int) -> np.ndarray:
        """A frame's values as they are stored, but with any colours in RGB."""
        from pydicom import encaps

        decode: Any = self._decoder.as_array
        if self._syntax.is_compressed:
            plugin = _DECODERS.get(self._syntax.removeprefix("1.2.840.10008.1.2.4."), "")
            options = self._options | {"number_of_frames": 1}
            frame = encaps.encapsulate([self._frames[number]])
            return np.asarray(decode(frame, index=0, decoding_plugin=plugin, **options)[0])
        if self._start is None:
            return decode(self.header, index=number)[0]
        with self._path.open("rb") as file:
            file.seek(self._start)
            return decode(file, index=number, **self._options)[0]


def _grey(values: np.ndarray, header: Any, rescale: tuple[float, float]) -> np.ndarray:
    """Bright is high. A modality lookup table takes the place of the slope and the intercept."""
    from pydicom import pixels

    if header.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, header)
    if values.ndim == 3:
        return grey(values)
    slope, intercept = rescale
    is_inverted = header.PhotometricInterpretation == "MONOCHROME1"
    if tables := header.get("ModalityLUTSequence"):
        values, slope, intercept = pixels.apply_modality_lut(values.astype(np.int32), header), 1, 0
        if is_inverted:
            values = 2 ** tables[0].LUTDescriptor[2] - 1 - values
    elif is_inverted:
        values = (-1 if header.PixelRepresentation else 2**header.BitsStored - 1) - values
    scaled = values * np.float32(slope) + np.float32(intercept)
    is_whole = values.dtype.kind != "f" and not (slope % 1 or intercept % 1)
    return scaled.astype(np.int16 if is_whole and abs(scaled).max() < 2**15 else np.float32)


def _is_padding(stored: np.ndarray, header: Any) -> np.ndarray | None:
    """Where nothing was measured, as outside a CT's circle, if the header says so."""
    value, limit = header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")
    if not isinstance(value, int) or header.PhotometricInterpretation[:-1] != "MONOCHROME":
        return None
    # Writers mix up signed and unsigned here, so the 16 bits are read as those of a pixel are.
    ends = np.array([value, limit if isinstance(limit, int) else value])
    ends = ends.astype(np.int16 if stored.dtype.kind == "i" else np.uint16)
    return np.asarray((ends.min() <= stored) & (stored <= ends.max()))
