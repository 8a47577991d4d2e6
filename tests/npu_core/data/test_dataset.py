import pickle
import tracemalloc

import numpy as np
import pytest

from npu_core.data import DataOptions, open_dataset
from npu_core.graph import Graph, Operator, Quantisation, Tensor, read_model
from npu_core.support.errors import InputError
from tests.support.corpus import corpus_file

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 6, 5, 3), np.uint8)
LABELS = np.arange(40) // 10


def tensor(shape=(1, 6, 5, 3), dtype="int8", scale=1.0, zero_point=-128, name="image"):
    return Tensor(name, shape, np.dtype(dtype), None if scale is None else Quantisation.of(scale, zero_point))


def classifier(classes=4):
    return Graph([tensor()], [tensor((1, classes))], [])


@pytest.fixture
def saved(tmp_path):
    def save(*unnamed, scale=1.0, **arrays):
        path = tmp_path / f"my data {len(list(tmp_path.iterdir()))}.npz"
        np.savez_compressed(path, *unnamed, **arrays)
        return open_dataset(path, scale)

    return save


def test_batches_are_quantised_and_have_the_tensors_full_shape(saved):
    batches = list(saved(x=PIXELS, y=LABELS, scale=1 / 255).batches([tensor(scale=1 / 255)], 16))
    assert [(x.shape, x.dtype) for (x,) in batches] == [((n, 1, 6, 5, 3), np.int8) for n in (16, 16, 8)]
    assert np.array_equal(np.concatenate([x for (x,) in batches])[:, 0], PIXELS.astype(int) - 128)


def test_the_inputs_own_integer_type_is_already_quantised_unless_the_model_came_as_float(saved):
    data, halves = saved(x=PIXELS // 2), [tensor(dtype="uint8", scale=0.5, zero_point=0)]
    assert np.array_equal(data.arrays(halves)[0][:, 0], PIXELS // 2)
    assert np.array_equal(data.as_real_values().arrays(halves)[0][:, 0], PIXELS // 2 * 2)


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": PIXELS, "labels": LABELS},
        {"X_test": PIXELS, "Y_test": LABELS[:, None]},
        {"testImages": PIXELS, "testLabels": LABELS.astype(np.float32)},
        {"data": PIXELS, "target": np.eye(4)[LABELS], "target_names": np.array(list("abcd"))},
        {"mfcc": PIXELS.astype(">f8"), "label": LABELS},
        {"x": np.asfortranarray(PIXELS), "y": LABELS, "mean": np.float32(3)},
        {"arr_0": PIXELS, "arr_1": LABELS},
        {"input_0": PIXELS[:, None], "y": LABELS},
        {"x": PIXELS.transpose(0, 3, 1, 2), "category": LABELS},
        {"x": PIXELS, "y": np.eye(4)[LABELS] * 0.9 + 0.025},
        {"x": PIXELS, "y": LABELS.astype(str)},
        {"x": PIXELS, "y": np.array(["ant", "bee", "cat", "dog"])[LABELS]},
    ],
    ids=" ".join,
)
def test_usual_ways_of_saving_give_the_clean_files_result(saved, arrays):
    data = saved(**arrays)
    assert np.array_equal(data.arrays([tensor()])[0][:, 0], PIXELS.astype(int) - 128)
    assert np.array_equal(data.labels, LABELS)


def test_npy_has_no_labels(tmp_path):
    np.save(tmp_path / "x.npy", PIXELS)
    data = open_dataset(tmp_path / "x.npy").subset(7)
    assert data.labels is None
    assert np.array_equal(data.arrays([tensor(dtype="float32", scale=None)])[0][:, 0], PIXELS[data.indices])


def test_several_inputs_go_by_name_or_by_number(saved):
    inputs = [tensor(name="serving_default_image:0"), tensor((1, 2), name="serving_default_state:0")]
    state = np.zeros((40, 2))
    for data in saved(state=state, image=PIXELS), saved(input_1=state, input_0=PIXELS):
        assert [x.shape for x in data.arrays(inputs)] == [(40, 1, 6, 5, 3), (40, 1, 2)]
    with pytest.raises(InputError, match="named image, state or"):
        saved(a=PIXELS, b=state).arrays(inputs)


@pytest.mark.parametrize("targets", [np.linspace(0, 1, 40), np.ones((40, 4)), PIXELS])
def test_other_targets_are_not_taken_for_classes(saved, targets):
    data = saved(x=PIXELS, y=targets)
    assert data.labels is None
    assert np.array_equal(data.targets, targets)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": PIXELS, "y_train": LABELS, "x_test": PIXELS, "y_test": LABELS}, "could be the labels"),
        ({"left": PIXELS, "right": PIXELS}, "not clear which"),
        ({"x": PIXELS.transpose(0, 2, 1, 3)}, "another order"),
        ({"x": PIXELS[:, :4]}, r"shape \[4, 5, 3\].*takes \[1, 6, 5, 3\]"),
        ({"x": PIXELS[0]}, "no sample axis"),
        ({"x": PIXELS.reshape(40, -1)}, "reshape"),
        ({"x": PIXELS[:0]}, "empty"),
        ({}, "no arrays"),
        ({"x": np.where(PIXELS == 7, np.nan, PIXELS)}, "NaN"),
        ({"x": PIXELS / 255}, "barely uses.*about 255 would fit"),
        ({"x": PIXELS * 16.0}, "saturate.*about 0.0625 would fit"),
        ({"x": PIXELS - 128.0}, r"saturate\. Preprocess the samples as in training, with --input-scale, --input-mean"),
        ({"x": (PIXELS % 2).astype(np.int8)}, "counts as already quantised"),
        ({"x": PIXELS, "y": LABELS[1:]}, "39 entries for 40 samples"),
        ({"x": PIXELS, "y": LABELS + 1}, "subtract 1"),
        ({"x": PIXELS, "y": LABELS - 1}, "from -1 to 2"),
        ({"x": PIXELS, "y": np.full(40, np.nan)}, "NaN"),
        ({"x": PIXELS.astype(str), "y": LABELS}, "array of numbers"),
    ],
)
def test_unsuitable_data_is_refused_with_its_cause(saved, arrays, message):
    with pytest.raises(InputError, match=message):
        saved(**arrays).check(classifier())


def test_the_range_behind_a_float_input_is_checked(saved):
    outer, inner = tensor(dtype="float32", scale=None), tensor(scale=1 / 255, name="inner")
    graph = Graph([outer], [inner], [Operator("QUANTIZE", [outer], [inner])])
    saved(x=PIXELS, scale=1 / 255).check(graph)
    with pytest.raises(InputError, match=r"input image is 0 to 1: .* saturate"):
        saved(x=PIXELS).check(graph)


def test_pickles_are_not_loaded(saved, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "x.pkl").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(InputError, match="Pickles"):
        open_dataset(tmp_path / "x.pkl")
    with pytest.raises(InputError, match="pickled"):
        saved(x=PIXELS, y=np.array([Touch()] * 40)).check(classifier())
    assert not (tmp_path / "ran").exists()


def test_a_subset_is_spread_over_a_sorted_file_and_keeps_its_labels(saved):
    data = saved(x=PIXELS, y=LABELS)
    few, rest = data.split(8)
    assert np.bincount(few.labels).tolist() == [2, 2, 2, 2]
    assert sorted([*few.indices, *rest.indices]) == list(range(40))
    assert np.array_equal(data.arrays([tensor()], limit=8)[0][:, 0], PIXELS[few.indices].astype(int) - 128)


def test_the_digest_follows_content_and_scale_but_not_the_path(saved):
    first = saved(x=PIXELS, y=LABELS)
    assert first.digest == saved(x=PIXELS, y=LABELS).digest == pickle.loads(pickle.dumps(first)).digest
    others = [saved(x=PIXELS, y=LABELS[::-1]), saved(x=PIXELS, y=LABELS, scale=2), first.subset(5), first]
    assert len({data.digest for data in others}) == 4


def test_ten_times_the_data_takes_the_same_memory(saved):
    def peak_bytes(count):
        data = saved(x=np.resize(PIXELS, (count, 32, 32, 3)))
        tracemalloc.start()
        assert sum(len(x) for (x,) in data.batches([tensor((1, 32, 32, 3))], 32)) == count
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(5000) < 1.3 * peak_bytes(500)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_is_refused_or_gives_the_same_samples(tmp_path, save):
    path, random, refused = tmp_path / "x.npz", np.random.default_rng(1), 0
    save(path, x=PIXELS, y=LABELS)
    whole, (expected,) = path.read_bytes(), open_dataset(path).arrays([tensor()], 5)
    for position in [*random.integers(len(whole), size=150), *range(len(whole) - 130, len(whole))]:
        damaged = bytearray(whole[:position] if position % 5 == 0 else whole)
        if position % 5:
            damaged[position] ^= random.integers(1, 256)
        path.write_bytes(damaged)
        try:
            data = open_dataset(path)
            assert np.array_equal(data.arrays([tensor()], 5)[0], expected)
            assert np.array_equal(data.labels, LABELS)
        except InputError:
            refused += 1
    assert refused > 150


@pytest.mark.parametrize(
    ("model", "name", "scale", "wrong_scale"),
    [("resnet8", "cifar10", 1, 1 / 255), ("vww", "vww", 1 / 255, 1), ("kws", "kws", 1, 1 / 255)],
)
def test_real_data_suits_its_model_at_the_right_scale_only(model, name, scale, wrong_scale):
    graph = read_model(corpus_file(f"models/mlperf_{model}_int8.tflite").read_bytes()).graph
    path = corpus_file(f"data/{name}_evaluation.npz")
    open_dataset(path, scale).check(graph)
    with pytest.raises(InputError, match="--input-scale"):
        open_dataset(path, wrong_scale).check(graph)


def test_files_without_a_suffix_are_known_by_their_content(tmp_path):
    for name, save in (("one", np.save), ("many", np.savez)):
        with (tmp_path / name).open("wb") as file:
            save(file, PIXELS)
        assert len(open_dataset(tmp_path / name)) == 40


def test_an_array_that_may_be_the_labels_is_not_passed_over(saved):
    saved(x=PIXELS, filenames=LABELS.astype(str), mean=np.zeros(3)).check_nothing_unread(classifier())
    data = saved(x=PIXELS, digit=LABELS)
    with pytest.raises(InputError, match=r"also holds digit.*--label-columns"):
        data.check_nothing_unread(classifier())
    assert np.array_equal(open_dataset(data.path, 1, DataOptions(label_columns=("digit",))).labels, LABELS)


def test_a_scale_that_quantised_data_would_ignore_is_refused(saved):
    pixels = [tensor(dtype="uint8", scale=1 / 255, zero_point=0)]
    assert np.array_equal(saved(x=PIXELS, scale=1 / 255).arrays(pixels)[0][:, 0], PIXELS)
    with pytest.raises(InputError, match="would have no effect"):
        saved(x=PIXELS, scale=1 / 127.5).arrays(pixels)


@pytest.mark.parametrize(("count", "held"), [(7, 0), (8, 4), (20, 8), (100, 25), (5000, 256)])
def test_held_back_samples_are_apart_from_the_rest(saved, count, held):
    used, held_back = saved(x=np.zeros((count, 1))).hold_back()
    assert (len(held_back), sorted([*used.indices, *held_back.indices])) == (held, list(range(count)))


def test_real_values_are_not_cast_for_an_input_without_a_scale(saved):
    plain = [tensor(dtype="uint8", scale=None)]
    assert np.array_equal(saved(x=PIXELS.astype(np.float32)).arrays(plain)[0][:, 0], PIXELS)
    with pytest.raises(InputError, match="has no scale"):
        saved(x=PIXELS / 255).arrays(plain)


def test_shared_samples_are_found_whichever_file_holds_them(saved):
    rest = saved(x=PIXELS).without(saved(images=PIXELS[:3:-1].astype(np.float32)), [tensor()])
    assert rest.indices.tolist() == [0, 1, 2, 3]
