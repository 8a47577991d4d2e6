import numpy as np
import pytest
from PIL import Image

from npu_core.data import DataOptions, Preprocessing, open_dataset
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


def test_images_are_known_by_content_and_other_files_are_not_passed_over(tmp_path):
    folder_of(tmp_path, "cat/a.jfif", "dog/b.png")
    (tmp_path / "dog/b.png").rename(tmp_path / "dog/download")
    (tmp_path / "dog/Thumbs.db").touch()
    assert open_dataset(tmp_path).labels.tolist() == [0, 1]
    (tmp_path / "dog/c.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match=r"c\.heic lies among the images"):
        open_dataset(tmp_path)


@pytest.mark.parametrize("above", ["pets", "val", "pets/images/test"])
def test_a_folder_one_level_too_high_gives_the_same_labels(tmp_path, above):
    folder_of(tmp_path / above, "cat/a.png", "dog/b.png")
    if above != "pets":
        folder_of((tmp_path / above).with_name("train"), "cat/a.png", "cat/b.png", "dog/c.png")
        assert open_dataset(tmp_path, 1, DataOptions("calibration")).labels.tolist() == [0, 0, 1]
    assert open_dataset(tmp_path).labels.tolist() == [0, 1]


def test_folders_that_may_not_be_the_classes_are_refused(tmp_path):
    with pytest.raises(InputError, match="not clear which are the classes"):
        open_dataset(folder_of(tmp_path / "a", "day/cat/a.png", "day/dog/a.png", "night/cat/a.png", "night/dog/a.png"))
    with pytest.raises(InputError, match="one sub-folder, cat"):
        open_dataset(folder_of(tmp_path / "b", "cat/a.png")).check_nothing_unread(Graph([tensor(1, 4, 4, 3)], [], []))


def test_class_names_give_the_models_order(tmp_path):
    folder_of(tmp_path, "cat/a.png", "hot_dog/b.png")
    assert open_dataset(tmp_path, 1, DataOptions(class_names=("Hot dog", "bird", "cat"))).labels.tolist() == [2, 0]
    with pytest.raises(InputError, match="'hot_dog', which --class-names lacks"):
        open_dataset(tmp_path, 1, DataOptions(class_names=("cat", "dog")))


@pytest.mark.parametrize("shape", [(1, 5, 6, 3), (1, 3, 5, 6)])
def test_mean_and_deviation_apply_to_each_channel_after_the_scale(tmp_path, shape):
    data = open_dataset(folder_of(tmp_path, "a.png"), Preprocessing(0.01, (1, 0, 1), (2, 4, 0.5)))
    values = data.arrays([tensor(*shape)])[0][0, 0]
    assert (values[0, 0] if shape[3] == 3 else values[:, 0, 0]).tolist() == [-0.5, 0.25, 2]
    with pytest.raises(InputError, match="--input-mean has 3 values"):
        data.arrays([tensor(1, 5, 6, 1)])
