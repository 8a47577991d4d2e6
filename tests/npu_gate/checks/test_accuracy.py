import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import npu_gate
from npu_core.graph import Operator, Tensor, read_model, write_model
from npu_core.graph.builder import Emitter
from npu_core.graph.options import make_options
from npu_core.graph.reference import ReferenceRunner
from npu_gate import InputError, Settings
from npu_gate.report.html import render_html
from npu_gate.report.model import Compression
from npu_gate.workspace.artifact import ModelArtifact
from tests.support.builder import GraphBuilder
from tests.support.models import classifier, labelled_samples

QUICK = {"target": "ethos-u55-128", "search": "off"}


@pytest.fixture
def judged(saved, tmp_path):
    def run(model, **settings):
        data = {k: saved(v, f"{k}.npz") for k, v in settings.items() if isinstance(v, dict)}
        chosen = Settings.of(**QUICK | settings | data)
        return npu_gate.run(saved(model), tmp_path / "out", chosen, check=False).report

    return run


def broken(report):
    return [violation.budget for violation in report.violations]


def float_classifier():
    random, out = np.random.default_rng(0), Emitter("layer")
    x = Tensor("x", (1, 8), np.dtype(np.float32))
    weights, bias = (out.constant(values, np.float32) for values in (random.normal(size=(3, 8)), np.zeros(3)))
    logits = out.dense(x, weights, bias)
    y = logits.derive("softmax")
    out.operators.append(Operator("SOFTMAX", [logits], [y], make_options("Softmax", beta=1.0)))
    return write_model(out.model([x], [y]))


def float_samples(count=200, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 8)).astype(np.float32)
    return {"x": x, "y": ReferenceRunner(float_classifier()).run([x])[0].argmax(axis=2)[:, 0]}


def regressor():
    builder = GraphBuilder()
    return builder.build(builder.dense(builder.input((1, 16)), 3))


def real_outputs(model, x):
    graph = read_model(model).graph
    return graph.outputs[0].dequantise(ReferenceRunner(model).run([graph.inputs[0].quantise(x)])[0])[:, 0]


def regression_samples(noise=0.1):
    random = np.random.default_rng(0)
    y = real_outputs(regressor(), x := random.normal(size=(300, 16)).astype(np.float32))
    return {"x": x, "y": y + noise * y.std() * random.normal(size=y.shape)}


def test_an_original_at_chance_stops_the_run_unless_that_is_waived(judged):
    data = labelled_samples(classifier())
    data["y"] = np.random.default_rng(0).permutation(data["y"])
    assert broken(judged(classifier(), evaluation=data, max_accuracy_drop=1)) == ["data"]
    waived = judged(classifier(), evaluation=data, max_accuracy_drop=1, waive="data")
    assert waived.passed and {proof.name: proof.status for proof in waived.proofs}["data"] == "waived"


def test_labels_of_the_calibration_data_show_a_wrong_preprocessing(judged):
    assert judged(float_classifier(), calibration=float_samples()).passed
    assert broken(judged(float_classifier(), calibration=float_samples(), input_mean=50)) == ["data"]


def test_one_right_answer_does_not_show_95_per_cent(judged):
    report = judged(classifier(), evaluation=labelled_samples(classifier(), 30), min_accuracy=95)
    assert broken(report) == ["samples"] and "about 59" in report.violations[0].message


def test_closeness_is_not_accuracy(judged):
    data = {"x": labelled_samples(classifier())["x"]}
    report = judged(classifier(), evaluation=data, max_accuracy_drop=1)
    assert (report.passed, report.figures.accuracy, report.accuracy.against_labels) == (True, None, False)
    with pytest.raises(InputError, match="needs labels"):
        judged(classifier(), evaluation=data, min_accuracy=95)


def test_targets_are_used(judged):
    assert judged(regressor(), evaluation=regression_samples(), min_accuracy=95).accuracy.metric == "r2"
    assert broken(judged(regressor(), evaluation=regression_samples(0.5), min_accuracy=95)) == ["accuracy"]
    assert "data" in broken(judged(regressor(), evaluation=regression_samples(10)))


def test_an_error_has_a_budget_and_is_never_a_percentage(judged, tmp_path):
    data = regression_samples()
    mae = np.abs(real_outputs(regressor(), data["x"]) - data["y"]).mean()
    assert judged(regressor(), evaluation=data, metric="MAE", max_error=1.2 * mae).passed
    report = judged(regressor(), evaluation=data, metric="mae", max_error=0.8 * mae)
    assert (broken(report), report.figures.accuracy) == (["error"], None)
    assert report.accuracy.value == pytest.approx(mae, rel=1e-4)
    pages = "".join((tmp_path / "out" / name).read_text() for name in ("report.html", "summary.md", "junit.xml"))
    assert f"{mae:.4g} MAE" in pages and f"{mae:.2f}%" not in pages


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min_accuracy": 0.9}, "For 90%, write 90"),
        ({"min_accuracy": 101}, "over 100"),
        ({"max_accuracy_drop": "0,050"}, "comma"),
        ({"max_accuracy_drop": "1,500", "metric": "mae"}, "decimal mark"),
        ({"input_mean": "0,5"}, "decimal mark"),
        ({"input_std": "0,229 0,224 0,225"}, "decimal mark"),
        ({"input_std": "1, 0"}, "above zero"),
        ({"max_error": 1}, "better when lower"),
        ({"min_accuracy": 90, "metric": "rmse"}, "--max-error"),
        ({"metric": "top"}, "neither built in"),
        ({"head": "yolov88"}, "Did you mean 'yolov8'"),
    ],
)
def test_settings_that_cannot_be_meant_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Settings.of(**settings)


def test_settings_as_people_type_them_survive_being_passed_on():
    settings = Settings.of(input_mean="[123.675, -116.28,1/2]", input_std=[58, "57"], metric="mAP50-95", head="YOLO11")
    assert (settings.input_mean, settings.metric, settings.head) == ((123.675, -116.28, 0.5), "map50_95", "yolo11")
    assert Settings.from_text(settings.to_text()) == settings


@pytest.mark.parametrize(
    ("settings", "has_data", "message"),
    [
        ({"task": "classify"}, False, "needs samples"),
        ({"metric": "top5"}, False, "needs samples"),
        ({"window": 4}, True, "CSV"),
        ({"show_images": 2}, True, "needs --head"),
        ({"task": "classify", "head": "yolov8"}, True, "no effect"),
        ({"metric": "miou"}, True, "Its metrics are top1, top5, f1"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(judged, settings, has_data, message):
    with pytest.raises(InputError, match=message):
        judged(classifier(), **settings, **({"evaluation": labelled_samples(classifier())} if has_data else {}))


def test_pruning_is_checked_without_a_budget_and_a_budget_may_allow_the_loss(judged):
    data, other = labelled_samples(classifier()), labelled_samples(classifier(), seed=1)
    with pytest.raises(InputError, match="no samples to check it on"):
        judged(classifier(), sparsity=0.9)
    assert judged(classifier(), sparsity=0.9, waive="fidelity").passed
    assert broken(judged(classifier(), sparsity=0.9, calibration={"x": data["x"]})) == ["fidelity"]
    assert broken(judged(classifier(), sparsity=0.9, evaluation=other)) == ["fidelity"]
    assert judged(classifier(), sparsity=0.9, evaluation=other, max_accuracy_drop=95).passed
    mild = judged(classifier(), sparsity=0.05, calibration=data)
    assert (mild.passed, mild.fidelity.samples, mild.fidelity.measured_on) == (
        True,
        50,
        "held-back calibration samples",
    )


def test_too_few_calibration_samples_check_nothing(judged):
    with pytest.raises(InputError, match="too few samples"):
        judged(float_classifier(), calibration=float_samples(5))


@pytest.mark.parametrize("is_old_folder", [False, True])
def test_the_gate_sees_pruning_that_the_folders_history_does_not_mention(saved, tmp_path, is_old_folder):
    pruned = npu_gate.compress(saved(classifier()), Settings.of(sparsity=0.9))
    npu_gate.compile_model(pruned, Settings.of(**QUICK)).save(tmp_path / "built")
    history = json.loads((file := tmp_path / "built/stages.json").read_text())
    file.write_text(
        json.dumps(history | {"compression": None, "notes": []} | ({"unscheduled": None} if is_old_folder else {}))
    )
    with pytest.raises(InputError, match="no samples to check it on"):
        npu_gate.gate(ModelArtifact.load(tmp_path / "built"), Settings.of())


def test_exact_rewrites_need_no_samples(judged):
    report = judged(classifier(), search="full", minimise="sram")
    assert report.passed and report.fidelity is None


def test_a_detector_end_to_end_shows_images_only_on_request(judged, tmp_path):
    builder = GraphBuilder()
    model = builder.build(builder.dense(builder.reshape(builder.input((1, 8, 8, 3)), (1, 192)), 4))
    for index in range(40):
        for kind in ("images", "labels"):
            (tmp_path / kind).mkdir(exist_ok=True)
        pixels = np.random.default_rng(index).integers(0, 256, (8, 16, 3), np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"images/{index}.png")
        (tmp_path / f"labels/{index}.txt").write_text("0 0.5 0.5 1 1" * (index % 4 > 0))
    (tmp_path / "data.yaml").write_text("val: images\nnames: ['<cat>']")
    (tmp_path / "head.py").write_text("def decode(outputs):\n    return [[0, 2, 8, 6, 0.9, 0]]")
    settings = {"evaluation": tmp_path / "data.yaml", "head": f"{tmp_path}/head.py:decode", "resize": "letterbox"}
    settings |= {"input_scale": "1/255", "input_mean": 0.5, "input_std": 0.5}
    plain, shown = judged(model, **settings), judged(model, **settings, show_images=2)
    assert plain.passed and plain.accuracy.metric == "map50_95" and 70 < plain.figures.accuracy < 90
    assert (plain.preprocessing.resize, plain.preprocessing.mean) == ("letterbox", (0.5,))
    assert "image/jpeg" not in render_html(plain) and not plain.accuracy.examples
    assert render_html(shown).count("image/jpeg") == 4 and "&lt;cat&gt; 0.90" in render_html(shown)


def test_samples_that_fine_tuning_learnt_do_not_judge_it(saved):
    data = labelled_samples(classifier())
    reversed_data = {name: values[::-1] for name, values in data.items()}
    settings = Settings.of(**QUICK, calibration=saved(data), evaluation=saved(reversed_data, "reversed.npz"))
    built = npu_gate.compile_model(saved(classifier()), settings)
    history = built.history.model_copy(update={"compression": Compression(methods=("fine-tuning",), fine_tuned=True)})
    counts = [npu_gate.gate(work, settings).accuracy.samples for work in (built, replace(built, history=history))]
    assert counts == [200, 100]


def test_samples_that_fixed_pruning_was_fitted_to_do_not_judge_it(judged, saved):
    data = saved(labelled_samples(classifier(), 200), "both.npz")
    assert judged(classifier(), calibration=data, evaluation=data, sparsity=0.1).accuracy.samples == 50
