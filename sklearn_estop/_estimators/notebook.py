"""Shows in a notebook why a fitted estimator stopped."""

from html import escape

from sklearn.utils import estimator_html_repr


class ShowsStop:
    def _html_repr(self) -> str:
        # scikit-learn builds both `_repr_html_` and `_repr_mimebundle_` from this private hook.
        diagram = estimator_html_repr(self)
        fitted = vars(self)
        if "stop_message_" not in fitted:
            return diagram
        reason, message = escape(fitted["stop_reason_"]), escape(fitted["stop_message_"])
        return f'{diagram}<p class="sklearn-estop-stop"><b>{reason}</b>: {message}</p>'
