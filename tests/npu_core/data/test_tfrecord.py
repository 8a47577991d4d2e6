import gzip
import subprocess
import sys

import numpy as np
import pytest

from npu_core.data import open_dataset
from npu_core.data.example import message_class
from npu_core.data.tfrecord import masked_checksum
from npu_core.graph import Tensor
from npu_core.support.errors import InputError

INPUTS = [Tensor("serving_default_pixels:0", (1, 2, 4, 3), np.dtype(np.float32))]
PIXELS = np.arange(5 * 24, dtype=np.uint8).reshape(5, 2, 4, 3)

WRITER = """
import sys, numpy as np, tensorflow as tf
from tensorflow.train import BytesList, Example, Feature, Features, FloatList, Int64List
text = lambda data: Feature(bytes_list=BytesList(value=[data]))
forms = {
    "floats.tfrecord": lambda x: {"x": Feature(float_list=FloatList(value=x.ravel()))},
    "tensor.tfrecord.gz": lambda x: {"pixels": text(tf.io.serialize_tensor(x.astype("f4")).numpy())},
    "png.tfrecord": lambda x: {"image/encoded": text(tf.io.encode_png(x).numpy()), "image/format": text(b"png")},
    "raw.tfrecord": lambda x: {"image_raw": text(x.tobytes())},
}
for name, form in forms.items():
    with tf.io.TFRecordWriter(f"{sys.argv[1]}/{name}", "GZIP" if name.endswith("gz") else "") as writer:
        for label, x in enumerate(np.arange(5 * 24, dtype=np.uint8).reshape(5, 2, 4, 3)):
            features = {**form(x), "image/class/label": Feature(int64_list=Int64List(value=[label]))}
            writer.write(Example(features=Features(feature=features)).SerializeToString())
"""


def write_records(path, samples):
    with path.open("wb") as file:
        for sample in samples:
            example = message_class("Example")()
            example.features.feature.add(key=b"x").value.int64_list.value.extend(sample.ravel().tolist())
            record = example.SerializeToString()
            for part in (len(record).to_bytes(8, "little"), record):
                file.write(part + masked_checksum(part))


@pytest.mark.integration
def test_reads_what_tensorflow_writes(tmp_path):
    subprocess.run([sys.executable, "-c", WRITER, tmp_path], check=True, capture_output=True)
    datasets = [open_dataset(path) for path in tmp_path.iterdir()]
    assert len(datasets) == 4
    for data in datasets:
        assert np.array_equal(data.arrays(INPUTS)[0][:, 0], PIXELS), data.path
        assert data.labels.tolist() == [0, 1, 2, 3, 4]


def test_a_folder_of_shards_is_one_data_set(tmp_path):
    write_records(tmp_path / "train.tfrecord-00000-of-00002", PIXELS[:2])
    write_records(tmp_path / "train.tfrecord-00001-of-00002", PIXELS[2:])
    assert np.array_equal(open_dataset(tmp_path).arrays(INPUTS)[0][:, 0], PIXELS)


def test_any_changed_byte_or_cut_record_is_refused(tmp_path):
    path = tmp_path / "x.tfrecord"
    write_records(path, PIXELS[:1])
    whole = path.read_bytes()
    for position in range(len(whole)):
        for damaged in (whole[:position], whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(InputError):
                open_dataset(path)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_file_without_a_suffix_is_known_by_its_content(tmp_path, is_zipped):
    write_records(path := tmp_path / "artifact", PIXELS)
    if is_zipped:
        path.write_bytes(gzip.compress(path.read_bytes()))
    assert np.array_equal(open_dataset(path).arrays(INPUTS)[0][:, 0], PIXELS)
