"""The work that needs TensorFlow. It runs in a child process, and imports TensorFlow only once a file has passed."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from npu_core.quantise.request import Conversion, Request
from npu_core.support.errors import InputError, NpuGateError


def convert(request: Request) -> Conversion:
    from npu_core.quantise.framework.keras_file import read_description

    description = None
    if request.source_format != "saved_model":
        with blaming_the_model(f"{request.path} cannot be read as a Keras model"):
            description = read_description(request)
    os.environ.update(
        TF_USE_LEGACY_KERAS="0" if description and description.is_keras_3 else "1",
        KERAS_BACKEND="tensorflow",
        # The same bytes must come out on every machine.
        CUDA_VISIBLE_DEVICES="-1",
        TF_NUM_INTRAOP_THREADS="2",
        TF_NUM_INTEROP_THREADS="2",
    )
    from npu_core.quantise.framework.export import convert_keras, convert_saved_model

    return convert_keras(request, description) if description else convert_saved_model(request)


@contextmanager
def blaming_the_model(failure: str) -> Iterator[None]:
    """Turns Keras's and the converter's refusals, which have any type and pages of text, into a short InputError."""
    try:
        yield
    except (NpuGateError, MemoryError):
        raise
    except Exception as error:
        text = str(error)
        missing = re.search(r"TF Select ops: (.*)", text) or re.search(r"Custom ops: (.*)", text)
        if missing:
            raise InputError(
                f"{failure}: TensorFlow Lite has no operator for {missing[1]}. Replace it or move it out of the model."
            ) from error
        # Keras puts the whole configuration first and the cause last.
        cause = " ".join(text.rpartition("Exception encountered: ")[2].split())
        raise InputError(f"{failure}: {type(error).__name__}: {cause[:500]}") from error
