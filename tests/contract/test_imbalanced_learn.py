"""The classifier after an oversampler, in imbalanced-learn's pipeline."""

import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from sklearn.datasets import make_classification
from sklearn.metrics import recall_score
from support import patient_classifier

X, Y = make_classification(2500, 6, weights=[0.93], class_sep=0.7, flip_y=0, random_state=0)
TRAIN, TEST = slice(500), slice(500, None)


@pytest.mark.parametrize("sampler", [RandomOverSampler, SMOTE])
def test_oversampling_finds_more_of_the_rare_class(sampler):
    plain = patient_classifier(max_iter=500).fit(X[TRAIN], Y[TRAIN])
    sampled = make_pipeline(sampler(random_state=0), patient_classifier(max_iter=500))
    sampled.fit(X[TRAIN], Y[TRAIN])
    before, after = (recall_score(Y[TEST], model.predict(X[TEST])) for model in (plain, sampled))
    assert after > before + 0.15


def test_no_copy_of_a_training_row_is_held_out():
    pipeline = make_pipeline(RandomOverSampler(random_state=0), patient_classifier(max_iter=500))
    sampler, fitted = pipeline.fit(X[TRAIN], Y[TRAIN])
    originals = sampler.sample_indices_
    held_out = np.isin(np.arange(len(originals)), fitted.validation_indices_)
    assert set(Y[originals[held_out]]) == {0, 1}
    assert not set(originals[held_out]) & set(originals[~held_out])
