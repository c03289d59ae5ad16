"""Refuses a request that cannot fit in memory, before the machine runs out of it."""

_ALWAYS_GRANTED = 2**26


def require_room(n_bytes: float, what: str, fix: str) -> None:
    if n_bytes <= _ALWAYS_GRANTED:
        return
    import psutil  # few fits get this far

    if n_bytes > (available := psutil.virtual_memory().available):
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB, but {available / 2**30:,.1f} GiB of "
            f"memory are available. {fix}"
        )
