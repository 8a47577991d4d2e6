import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest
from sklearn import metrics

from npu_core.support.errors import InputError
from npu_core.tasks import Comparison, measure_accuracy
from npu_core.tasks.sample_size import too_few_samples
from tests.support.tasks import figures, graph_of, measured, task_for

LABELS = np.arange(300) % 4
ONE_HOT = np.eye(4)


def wrong_on(count):
    return ONE_HOT[np.r_[(LABELS[:count] + 1) % 4, LABELS[count:]]]


def test_top1_its_interval_and_a_drop_of_exactly_one_point(tmp_path):
    accuracy = measured(tmp_path, wrong_on(32), wrong_on(29), LABELS)
    assert (accuracy.metric, accuracy.agreement, accuracy.drop, accuracy.doubt) == ("top1", 99.0, 1, None)
    wilson = binomtest(268, 300).proportion_ci(method="wilson")
    assert np.array(accuracy.interval) / 100 == pytest.approx(wilson, abs=1e-6)
    assert accuracy.drop_error == pytest.approx(100 * np.sqrt(0.01 * 0.99 / 299))


@pytest.mark.parametrize("labels", [ONE_HOT[LABELS], ONE_HOT[LABELS] * 0.9 + 0.025, LABELS[:, None].astype("f4")])
def test_each_way_of_storing_classes_gives_the_same_accuracy(tmp_path, labels):
    assert measured(tmp_path, wrong_on(30), labels=labels).value == 90


def test_top5_and_f1_match_scikit_learn_and_the_class_that_lost_most_is_first(tmp_path):
    random = np.random.default_rng(0)
    labels = random.integers(0, 12, 500)
    before = (random.normal(size=(500, 12)) + 2 * np.eye(12)[labels]).astype(np.float32)
    after = before - 3 * (np.arange(12) == 7)
    accuracy = measured(tmp_path, after, before, labels, metric="top5")
    assert accuracy.value == pytest.approx(100 * metrics.top_k_accuracy_score(labels, after, k=5))
    assert figures(accuracy)["f1"] == pytest.approx(100 * metrics.f1_score(labels, after.argmax(1), average="macro"))
    assert accuracy.parts[0].index == 7


def test_a_single_logit_is_not_a_probability(tmp_path):
    labels = np.arange(200) % 2
    logits = (0.6 * labels - 0.3)[:, None]
    with pytest.raises(InputError, match="--task classify"):
        measured(tmp_path, logits, labels=labels)
    assert measured(tmp_path, logits, labels=labels, task="classify").value == 100
    assert measured(tmp_path, expit(logits), labels=labels, last="LOGISTIC").value == 100


def test_binary_and_multi_label_scores_match_scikit_learn_with_ties(tmp_path):
    random = np.random.default_rng(1)
    labels = (random.random((400, 5)) < 0.3).astype(np.int64)
    scores = expit(random.normal(size=labels.shape) + 2 * labels - 1).round(1)
    assert figures(measured(tmp_path, scores, labels=labels, last="LOGISTIC")) == pytest.approx(
        {
            "f1": 100 * metrics.f1_score(labels, scores > 0.5, average="macro"),
            "auc": 100 * metrics.roc_auc_score(labels, scores),
        }
    )
    binary = figures(measured(tmp_path, scores[:, :1], labels=labels[:, 0], last="LOGISTIC"))
    assert binary["auc"] == pytest.approx(100 * metrics.roc_auc_score(labels[:, 0], scores[:, 0]))
    assert binary["f1"] == pytest.approx(100 * metrics.f1_score(labels[:, 0], scores[:, 0] > 0.5))


def test_an_autoencoder_is_scored_by_its_reconstruction_error(tmp_path):
    random, labels = np.random.default_rng(2), np.arange(100) % 2
    x = random.normal(size=(100, 1, 16))
    y = x + random.normal(size=x.shape) * (1 + 0.3 * labels[:, None, None])
    graph = graph_of((1, 16), input_shape=(1, 16))
    with pytest.raises(InputError, match=r"classify\|anomaly"):
        task_for(tmp_path, graph, labels)
    accuracy = measure_accuracy(task_for(tmp_path, graph, labels, task="anomaly"), [y], [y], labels, [x])
    assert accuracy.value == pytest.approx(100 * metrics.roc_auc_score(labels, ((x - y) ** 2).mean(axis=(1, 2))))


def test_a_regressor_has_each_outputs_errors_in_their_own_unit(tmp_path):
    random = np.random.default_rng(3)
    targets = random.normal(size=(300, 3)) * [1, 100, 0.01] + [0, 1000, 0]
    before, after = (
        (targets + random.normal(size=targets.shape) * [0.1, 10, noise]).astype(np.float32) for noise in (0.001, 0.005)
    )
    accuracy = measured(tmp_path, after, before, targets)
    assert figures(accuracy) == pytest.approx(
        {
            "r2": 100 * metrics.r2_score(targets, after),
            "mae": metrics.mean_absolute_error(targets, after),
            "rmse": metrics.root_mean_squared_error(targets, after),
        }
    )
    assert (accuracy.metric, accuracy.parts[0].index) == ("r2", 2)
    error = measured(tmp_path, after + 20, before, targets, metric="mae")
    assert (error.percent, error.drop > 10, "%" in error.format(error.value)) == (None, True, False)


def test_resampled_errors_match_the_spread_over_fresh_samples(tmp_path):
    def draw(seed):
        targets, first, second = np.random.default_rng(seed).normal(size=(3, 200, 1))
        return measured(tmp_path, targets + 0.3 * first + 0.2 * second, targets + 0.3 * first, targets)

    draws = [draw(seed) for seed in range(60)]
    assert np.mean([d.drop_error for d in draws]) == pytest.approx(np.std([d.drop for d in draws]), rel=0.25)
    assert np.mean([d.interval[0] < 87 < d.interval[1] for d in draws]) > 0.85


@pytest.mark.parametrize("channels_first", [False, True])
def test_mean_iou_matches_scikit_learn_and_leaves_out_void_pixels(tmp_path, channels_first):
    random = np.random.default_rng(4)
    masks = random.integers(0, 3, (10, 8, 8))
    scores = random.normal(size=(10, 8, 8, 3)) + 2 * np.eye(3)[masks]
    answers, masks[:, 0] = scores.argmax(3), 255
    accuracy = measured(tmp_path, scores.transpose(0, 3, 1, 2) if channels_first else scores, labels=masks)
    wanted = metrics.jaccard_score(masks[:, 1:].ravel(), answers[:, 1:].ravel(), average="macro")
    assert (accuracy.metric, accuracy.value) == ("miou", pytest.approx(100 * wanted))


def test_a_coarse_map_is_enlarged_to_the_mask(tmp_path):
    coarse = np.random.default_rng(5).integers(0, 3, (6, 4, 4))
    assert measured(tmp_path, np.eye(3)[coarse], labels=coarse.repeat(2, 1).repeat(2, 2)).value == 100


@pytest.mark.parametrize(
    ("answers", "labels", "cause"),
    [
        (np.zeros(300, int), LABELS, "answers class 0 on 100%.*--input-scale"),
        (np.random.default_rng(0).integers(0, 4, 300), LABELS, "chance would give 25"),
        (np.zeros(300, int), (np.arange(300) % 30 == 0).astype(int), "96.7% of the labels, and chance"),
        (np.array([1, 0, 2, 3])[LABELS], LABELS, r"another order \(0 as 1, 1 as 0\)"),
        (LABELS % 3 + 1, LABELS % 3, r"\+1 added.*background"),
        (np.ones(300, int), np.ones(300, int), "Every label is class 1"),
    ],
)
def test_an_original_near_chance_is_doubted_with_the_likely_cause(tmp_path, answers, labels, cause):
    with pytest.raises(InputError, match=cause):
        raise InputError(str(measured(tmp_path, ONE_HOT[answers], labels=labels).doubt))


@pytest.mark.parametrize(("classes", "right"), [(2, 0.72), (10, 0.4), (100, 0.15), (1000, 0.15)])
def test_a_weak_model_is_not_doubted(tmp_path, classes, right):
    for seed in range(10):
        random = np.random.default_rng(seed)
        labels = random.integers(0, classes, 400)
        answers = np.where(random.random(400) < right, labels, (labels + random.integers(1, classes, 400)) % classes)
        assert measured(tmp_path, np.eye(classes)[answers], labels=labels).doubt is None


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((1, 4), LABELS + 1, "subtract 1"),
        ((1, 4), np.linspace(0, 1, 300), "Name the right --task"),
        ((1, 4), np.ones((300, 3)) / 7, "Name the right --task"),
        ((1, 4), np.random.default_rng(0).dirichlet(np.ones(4), 300), r"classify\|regress"),
        ((1, 4), np.random.default_rng(0).integers(0, 2, (300, 4)), r"classify\|regress"),
    ],
)
def test_labels_that_do_not_suit_or_leave_a_doubt_are_refused(tmp_path, shape, labels, message):
    with pytest.raises(InputError, match=message):
        task_for(tmp_path, graph_of(shape), labels)


def test_batches_give_what_one_pass_gives(tmp_path):
    random = np.random.default_rng(6)
    targets = random.normal(size=(90, 1, 5)) + 50
    original, ours = ([targets + scale * random.normal(size=targets.shape)] for scale in (0.1, 0.2))
    task = task_for(tmp_path, graph_of((1, 5)), targets)
    comparison = Comparison(task)
    for start in range(0, 90, 7):
        comparison.add(*([part[0][start : start + 7]] for part in (ours, original)), targets[start : start + 7])
    batched, whole = comparison.accuracy(), measure_accuracy(task, ours, original, targets)
    assert (batched.value, batched.fidelity.value) == pytest.approx((whole.value, whole.fidelity.value))


@pytest.mark.parametrize(
    ("count", "wrong", "least", "most_drop", "is_enough"),
    [
        (1, 0, 95, None, False),
        (58, 0, 95, None, False),
        (59, 0, 95, None, True),
        (40, 7, 80, None, False),
        (300, 28, 90, None, True),
        (99, 0, None, 1, False),
        (100, 0, None, 1, True),
        (300, 0, None, 0, False),
    ],
)
def test_samples_too_few_for_the_budget(tmp_path, count, wrong, least, most_drop, is_enough):
    accuracy = measured(tmp_path, wrong_on(wrong)[:count], labels=LABELS[:count])
    assert (too_few_samples(accuracy, least, None, most_drop) is None) == is_enough


def own_metric(folder, body, *attributes):
    (folder / "mine.py").write_text("\n".join(["def score(outputs, y):", f"    return {body}", *attributes]))
    return f"{folder}/mine.py:score"


RIGHT = "outputs[0][:, 0].argmax(1) == y"


def test_the_users_metric_has_an_interval_whether_or_not_it_is_for_each_sample(tmp_path):
    each, whole = (
        measured(tmp_path, wrong_on(60), wrong_on(30), LABELS, metric=own_metric(tmp_path, body))
        for body in (RIGHT, f"100 * ({RIGHT}).mean()")
    )
    assert (each.value, each.drop) == (whole.value, whole.drop) == (80, 10)
    assert whole.drop_error == pytest.approx(each.drop_error, rel=0.5)


def test_the_users_metric_may_have_a_unit_and_a_direction(tmp_path):
    name = own_metric(tmp_path, f"1 - ({RIGHT}).mean()", "score.unit = 'mm'", "score.higher_is_better = False")
    accuracy = measured(tmp_path, wrong_on(60), wrong_on(30), LABELS, metric=name)
    assert (accuracy.format(accuracy.value), accuracy.drop, accuracy.percent) == ("0.2 mm", 0.1, None)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"({RIGHT}).mean()", "looks like a share"),
        (f"1.0 * ({RIGHT})", "looks like a share"),
        ("float('nan')", "not a number"),
        ("None", "must give one number"),
        ("[1, 2]", "must give one number"),
        ("y.missing", r"AttributeError.*\n.*mine.py, line 2: return y.missing"),
    ],
)
def test_a_metric_that_cannot_be_a_percentage_or_fails_is_refused(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        measured(tmp_path, wrong_on(30), labels=LABELS, metric=own_metric(tmp_path, body))


@pytest.mark.parametrize("as_module", [False, True])
def test_an_edited_metric_is_read_afresh(tmp_path, monkeypatch, as_module):
    monkeypatch.syspath_prepend(tmp_path)
    for value in (91, 19):
        name = own_metric(tmp_path, value)
        assert measured(tmp_path, wrong_on(0), labels=LABELS, metric="mine:score" if as_module else name).value == value


def test_the_users_metric_does_not_excuse_a_classifier_at_chance(tmp_path):
    name = own_metric(tmp_path, RIGHT)
    assert "chance" in measured(tmp_path, ONE_HOT[0 * LABELS], labels=LABELS, last="SOFTMAX", metric=name).doubt
