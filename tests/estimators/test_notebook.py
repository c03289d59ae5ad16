"""What a notebook shows of an estimator."""

from html import escape

import sklearn
from sklearn.datasets import make_regression
from sklearn.pipeline import make_pipeline

from sklearn_estop import EarlyStoppingRegressor, rules

X, y = make_regression(60, 3, random_state=0)


class Marked(rules.Rule):
    name = "<i>own</i>"

    def fires(self, epoch):
        return True

    def explain(self, epoch):
        return "<u>a</u> & b"


def test_a_fitted_estimator_says_why_it_stopped():
    reg = EarlyStoppingRegressor(patience=None, tol=None, max_iter=2)
    assert "sklearn-estop-stop" not in reg._repr_html_()
    reg.fit(X, y)
    for page in (reg._repr_html_(), reg._repr_mimebundle_()["text/html"]):
        assert f"<b>max_iter</b>: {escape(reg.stop_message_)}</p>" in page
        assert "sk-estimator" in page


def test_the_text_of_a_rule_stays_text():
    reg = EarlyStoppingRegressor(rules=[Marked()]).fit(X, y)
    assert "<b>&lt;i&gt;own&lt;/i&gt;</b>" in reg._repr_html_()
    assert "&lt;u&gt;a&lt;/u&gt; &amp; b" in reg._repr_html_()
    for page in (reg._repr_html_(), make_pipeline(reg)._repr_html_()):
        assert "<i>own" not in page
        assert "<u>a" not in page


def test_text_display_is_respected():
    reg = EarlyStoppingRegressor(rules=[Marked()]).fit(X, y)
    with sklearn.config_context(display="text"):
        assert list(reg._repr_mimebundle_()) == ["text/plain"]
