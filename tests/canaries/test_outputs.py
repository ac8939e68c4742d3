from dataclasses import make_dataclass

import numpy as np
import pytest

from latmond.canaries import outputs
from latmond.canaries.checks import Repeatable
from latmond.model.probes import CanaryError

X = np.random.default_rng(0).normal(size=(300, 400))
Reply = make_dataclass("Reply", ["score"])


def changed(array, value):
    copy = array.copy()
    copy[123, 45] = value
    return copy


@pytest.fixture
def differ(tmp_path):
    def differ(first, other, first_again=None, other_again=None):
        again = [first if first_again is None else first_again, other if other_again is None else other_again]
        paths = [str(tmp_path / str(at)) for at in range(4)]
        for path, value in zip(paths, [first, other, *again], strict=True):
            outputs.save_outputs([value], path)
        return outputs.handle({"first": paths[::2], "other": paths[1::2]})["difference"]

    return differ


@pytest.mark.parametrize(
    ("first", "other"),
    [
        (X, X.astype(np.float16)),
        (X, X.tolist()),
        (X, list(X)),
        (X, np.asfortranarray(X)),
        (changed(X, -np.inf), changed(X, -np.inf)),
        ({"a": 1, "b": "text"}, {"b": "text", "a": 1.0}),
        (["a", "bc"], np.array(["a", "bc"])),
        ("", ""),
    ],
)
def test_the_same_answer_in_another_form(differ, first, other):
    assert differ(first, other) is None


@pytest.mark.parametrize(
    ("first", "other", "said"),
    [
        (X, changed(X, 9), "1 of 120,000 values differ"),
        (X, changed(X, -np.inf), "1 of 120,000 values differ"),
        (X, X[::-1], "values differ"),
        (X, X[1:], "119,600 values in place of 120,000"),
        (changed(X, -1e9), changed(0 * X, -1e9), "values differ"),
        ([1000, 2000], [1000, 2001], "1 of 2 values differ"),
        (Reply(0.5), Reply(0.6), "1 of 1 values differ"),
        ({"cat": 0.9}, {"dog": 0.9}, "keys differ"),
        ([1.5, 2.5], None, "0 values in place of 2"),
        ("yes", "yet", "1 of 3 values differ"),
    ],
)
def test_another_answer(differ, first, other, said):
    assert said in differ(first, other)


def test_two_that_draw_random_numbers_do_not_differ_but_one_does(differ):
    assert differ(X[0], X[1], X[2], X[3]) is None
    assert differ(X[0], 0 * X[1], X[2])


def test_a_canary_of_the_owner_s_may_mask_but_not_overflow():
    reference = Repeatable(compare=True)
    for _ in range(2):
        reference.check([changed(X, -np.inf)])
    for output, reason in (
        (X, "wrong_output"),
        (changed(2 * X, -np.inf), "wrong_output"),
        (changed(X, np.inf), "non_finite"),
        (changed(X, np.nan), "non_finite"),
        (np.full_like(X, -np.inf), "non_finite"),
    ):
        with pytest.raises(CanaryError) as failed:
            reference.check([output])
        assert failed.value.reason == reason
