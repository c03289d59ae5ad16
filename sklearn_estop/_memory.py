"""Refuses a request that cannot fit in memory, before the machine runs out of it."""

_ALWAYS_GRANTED = 2**26


def has_room(n_bytes: float) -> bool:
    return n_bytes <= _ALWAYS_GRANTED or n_bytes <= _available()


def require_room(n_bytes: float, what: str, fix: str) -> None:
    if not has_room(n_bytes):
        raise MemoryError(
            f"{what} would take {n_bytes / 2**30:,.2f} GiB, but {_available() / 2**30:,.2f} GiB of "
            f"memory are available. {fix}"
        )


def _available() -> int:
    import psutil  # few fits get this far

    available = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):  # `ulimit -v`, which job schedulers set
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            available = min(available, max(0, limit - process.memory_info().vms))
    return int(available)
