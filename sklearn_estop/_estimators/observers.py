"""Who follows a fit: the progress bar and scikit-learn's callbacks."""

from .fitting import Fitting, Observer


def observers_of(fitting: Fitting) -> list[Observer]:
    return []
