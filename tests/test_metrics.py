"""Scores against scikit-learn and SciPy, and intervals against simulations."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics
from sklearn.calibration import calibration_curve

from readout_kd.analysis.assessment import new_domain_interval
from readout_kd.analysis.calibration import (
    at_least,
    calibration_error,
    fit_temperature,
    reliability,
)
from readout_kd.analysis.metrics import Answers, against_commonest

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes")


def answers(label, prediction, domain=0, logits=None):
    label, rows = np.asarray(label), np.arange(len(label))
    logits = np.empty((len(rows), 0)) if logits is None else logits
    return Answers(label, np.asarray(prediction), np.zeros_like(label) + domain, rows, logits)


def drawn(rng, images, classes, too_sure=1.0, domains=1):
    """The labels follow the softmax of the logits over `too_sure`."""
    true = rng.normal(size=(images, classes)) * 2 + rng.normal(size=classes)
    label = (true + rng.gumbel(size=true.shape)).argmax(1)
    domain = rng.choice(domains, images, p=rng.dirichlet([3] * domains))
    return answers(label, true.argmax(1), domain, true * too_sure)


@pytest.mark.parametrize("seed", range(10))
def test_scores_are_scikit_learns_with_each_domain_counting_equally(seed):
    rng = np.random.default_rng(seed)
    classes = int(rng.integers(2, 30))
    found = drawn(rng, int(rng.integers(20, 400)), classes, domains=int(rng.integers(1, 5)))
    label, prediction = found.label, found.prediction
    parts = [(label[found.domain == d], prediction[found.domain == d]) for d in set(found.domain)]
    for own, theirs in (
        (found.accuracy, metrics.accuracy_score),
        (found.balanced_accuracy, metrics.balanced_accuracy_score),
    ):
        assert own.value == pytest.approx(100 * np.mean([theirs(*part) for part in parts]))
        assert 0 <= own.low <= own.value + 1e-9 and own.value - 1e-9 <= own.high <= 100
    constants = [np.mean([np.mean(own == c) for own, _ in parts]) for c in range(classes)]
    assert found.commonest[1].accuracy.value == pytest.approx(100 * max(constants))
    present = np.unique(label)
    _, recall, _, counts = metrics.precision_recall_fscore_support(
        label, prediction, labels=present, average=None, zero_division=0
    )
    np.testing.assert_allclose([found.recall[c] for c in present], np.c_[100 * recall, counts])
    expected = metrics.confusion_matrix(label, prediction, labels=range(classes))
    assert np.array_equal(found.confusion(classes), expected)


@pytest.mark.parametrize(("right", "images"), [(0, 7), (7, 7), (45, 100), (988, 1000)])
def test_one_domains_interval_is_wilsons(right, images):
    found = answers([0] * images, [0] * right + [1] * (images - right))
    expected = stats.binomtest(right, images).proportion_ci(method="wilson")
    assert found.accuracy[1:] == pytest.approx([100 * end for end in expected], abs=1e-9)


def test_more_seeds_on_the_same_images_narrow_no_interval():
    once = drawn(np.random.default_rng(0), 50, 3)
    saved = {
        f"test_{k}": getattr(once, k) for k in ("label", "prediction", "domain", "row", "logits")
    }
    thrice = Answers.from_predictions([saved] * 3, "test")
    assert (thrice.images, thrice.recall) == (50, once.recall)
    assert thrice.accuracy == pytest.approx(once.accuracy)


@pytest.mark.parametrize("recalls", [(1.0, 0.5), (0.99, 0.1), (0.8, 0.8), (0.6, 0.95)])
def test_the_interval_of_balanced_accuracy_holds_with_a_rare_class(recalls):
    rng, label = np.random.default_rng(0), np.repeat([0, 1], [285, 15])
    held = 0
    for _ in range(300):
        right = rng.random(len(label)) < np.array(recalls)[label]
        score = answers(label, np.where(right, label, 1 - label)).balanced_accuracy
        held += score.low <= 100 * np.mean(recalls) <= score.high
    assert held / 300 > 0.91


@pytest.mark.parametrize("domains", [2, 3, 5])
def test_a_new_domain_falls_in_its_interval_four_times_in_five(domains):
    rng, held = np.random.default_rng(domains), 0
    domain = np.repeat(range(domains), 300)
    for _ in range(300):
        *known, new = special.expit(rng.normal(1.5, 0.8, domains + 1))
        wrong = rng.random(len(domain)) > np.array(known)[domain]
        low, high = new_domain_interval(answers(domain * 0, wrong * 1, domain))
        held += low <= 100 * new <= high
    assert 0.74 < held / 300 < 0.9


@pytest.mark.parametrize(
    ("kept", "found", "words"),
    [
        (990, 0, "no better than always answering 'fine', the commonest class"),
        (990, 1, "not clearly better"),
        (950, 10, "though its balanced accuracy of 98.0% does beat"),
        (990, 10, None),
    ],
)
def test_a_model_is_set_against_the_commonest_class(kept, found, words):
    prediction = np.repeat([0, 1, 1, 0], [kept, 990 - kept, found, 10 - found])
    said = against_commonest(answers(np.repeat([0, 1], [990, 10]), prediction), ["fine", "defect"])
    assert words in said if words else said is None


@pytest.mark.parametrize("too_sure", [0.2, 1, 3])
def test_calibration_finds_the_temperature_that_made_the_labels(too_sure):
    found = drawn(np.random.default_rng(0), 5000, 5, too_sure)
    assert fit_temperature(found) == pytest.approx(too_sure, rel=0.06)
    assert calibration_error(found, fit_temperature(found)) < 2.5
    assert too_sure == 1 or calibration_error(found, 1) > 10


def test_a_few_right_answers_claim_no_certainty():
    found = answers([0, 1] * 3, [0, 1] * 3, logits=np.array([[1.0, 0], [0, 1]] * 3))
    assert 85 < at_least(found, fit_temperature(found), 0).probability < 95


def test_reliability_and_thresholds_are_scikit_learns():
    found = drawn(np.random.default_rng(1), 700, 4, too_sure=2)
    top = special.softmax(found.logits / 1.5, axis=1).max(1)
    accuracy, probability = calibration_curve(found.right, top, n_bins=10, strategy="uniform")
    bins = np.array(reliability(found, 1.5))
    np.testing.assert_allclose(bins[:, :2], 100 * np.c_[probability, accuracy], rtol=1e-5)
    kept, sure = at_least(found, 1.5, 0.7), top >= 0.7
    expected = metrics.accuracy_score(found.label[sure], found.prediction[sure])
    assert kept[1:] == pytest.approx((100 * expected, 100 * sure.mean(), sure.sum()))
    assert at_least(found, 1000, 0.9) is None
