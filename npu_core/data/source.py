"""What every data format offers: named columns of samples, read in file order."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from numpy.typing import NDArray

from npu_core.support.errors import InputError

Array = NDArray[Any]
Shape = tuple[int, ...]
Resize = Literal["stretch", "crop", "letterbox"]

#: The most that is read at once: one sample, one record or all the labels.
MAX_READ_BYTES = 1 << 30


class Source(ABC):
    """A data set on disk. It holds no open file, so it can be sent to another process."""

    path: Path
    files: Sequence[Path]
    count: int
    #: The columns that could feed a model, which leaves out the labels.
    columns: tuple[str, ...]
    #: Set when the labels are positions in a list of names.
    class_names: tuple[str, ...] = ()
    #: Set when the labels are places in images, which `annotations` gives.
    annotation: Literal["boxes", "masks"] | None = None
    #: Why what may be labels could not be read as such. Evaluation refuses that, but calibration can do without.
    unread_labels: str | None = None
    #: Whether the samples are image files.
    has_images: bool = False
    #: Whether the samples are made of the rows of a table.
    has_rows: bool = False
    #: What the options made of the files, where they made a difference.
    choices: tuple[object, ...] = ()

    @abstractmethod
    def targets(self) -> Array | None:
        """The expected answers as they are stored, one for each sample."""

    @abstractmethod
    def read(self, column: str, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Array]:
        """Yield the samples at ascending `indices`. Formats that store no shape, and images, take on `wanted`."""

    def annotations(self, indices: Sequence[int], wanted: Shape, resize: Resize) -> Iterator[Any]:
        """Yield each image's `Boxes` or mask, moved as `read` moves the image."""
        raise NotImplementedError

    def is_per_sample(self, column: str) -> bool:
        """Whether the column has an entry for each sample, as labels would."""
        return True

    def identity(self, file: Path) -> bytes:
        """What a digest holds of a file's name: nothing that depends on where the data set is."""
        return bytes(file.relative_to(self.path))


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Blame the file for whatever its parser raises: on damaged bytes, parsers raise almost anything."""
    try:
        yield
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} cannot be read as {kind}: it is not UTF-8 text. Save it as UTF-8.") from error
    except Exception as error:
        raise InputError(
            f"{path} cannot be read as {kind}: {str(error) or type(error).__name__}. "
            "If it is damaged or cut short, copy or save it again."
        ) from error


def check_read_size(size_bytes: int, what: str) -> None:
    if size_bytes > MAX_READ_BYTES:
        raise InputError(
            f"{what} takes {size_bytes:,} bytes, over the limit of {MAX_READ_BYTES:,}. "
            "Check that the file is whole and that its first axis counts samples."
        )
