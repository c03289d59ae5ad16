"""Shows in a notebook why a fitted estimator stopped."""


class ShowsStop:
    pass
