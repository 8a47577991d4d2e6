import numpy as np
import pytest
from PIL import Image

from npu_core.data import open_dataset
from npu_core.graph import Graph, Tensor
from npu_core.support.errors import InputError


def tensor(*shape):
    return Tensor("image", shape, np.dtype(np.float32))


def folder_of(root, *names):
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (7 + index, 9), (10 * index, 100, 200)).save(root / name)
    return root


def test_sub_folders_give_labels_in_sorted_order_and_empty_ones_count(tmp_path):
    folder_of(tmp_path, "dog/1.PNG", "ant/1.bmp", "dog/more/2.png", ".thumbnails/1.png")
    (tmp_path / "cat").mkdir()
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    (tmp_path / "README.txt").touch()
    data = open_dataset(tmp_path, 0.5)
    assert data.labels.tolist() == [0, 2, 2]
    assert data.arrays([tensor(1, 4, 6, 3)])[0][:, 0, 3, 5].tolist() == [[5, 50, 100], [0, 50, 100], [10, 50, 100]]
    with pytest.raises(InputError, match=r"3 class names .* but the model has 10"):
        data.check(Graph([tensor(1, 4, 6, 3)], [tensor(1, 10)], []))


def test_numbered_folders_are_class_indices(tmp_path):
    assert open_dataset(folder_of(tmp_path, "10/a.jpg", "2/a.jpg")).labels.tolist() == [10, 2]


@pytest.mark.parametrize("shape", [(1, 5, 6, 1), (1, 5, 6), (1, 3, 5, 6), (1, 5, 6, 4)])
def test_images_take_the_models_layout(tmp_path, shape):
    data = open_dataset(folder_of(tmp_path, "a.png"))
    assert data.labels is None
    assert data.arrays([tensor(*shape)])[0].shape == (1, *shape)


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="not a data set"):
        open_dataset(tmp_path)
    with pytest.raises(InputError, match="not an image"):
        open_dataset(folder_of(tmp_path, "a.png")).arrays([tensor(1, 640)])
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:50])
    with pytest.raises(InputError, match=r"a\.png cannot be read"):
        open_dataset(tmp_path).arrays([tensor(1, 4, 4, 3)])
    with pytest.raises(InputError, match="beside them"):
        open_dataset(folder_of(tmp_path, "cat/b.png"))
