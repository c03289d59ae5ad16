"""Support for `sklearn.callback`, which is experimental."""


class SupportsCallbacks:
    pass
