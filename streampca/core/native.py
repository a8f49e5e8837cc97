"""Compilation with Numba, and BLAS as compiled code calls it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import ParamSpec, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from numba.extending import get_cython_function_address
from threadpoolctl import ThreadpoolController

from streampca.core.workspace import Array
from streampca.kernel_cache import KernelCache

P = ParamSpec("P")
R = TypeVar("R")


def compiled(
    *, reorder_sums: bool = False, allocates: bool = True, inline: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile a function that runs without the GIL, caching the machine code on disk.

    `reorder_sums` lets the compiler vectorize a reduction. NaN and infinity keep their meaning.
    One that never `allocates` or returns an array need not count references to any, which
    takes most of a short call.
    """
    fastmath = {"reassoc", "contract"} if reorder_sums else False

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        kernel = numba.njit(
            function,
            nogil=True,
            fastmath=fastmath,
            error_model="numpy",
            no_cfunc_wrapper=True,
            _nrt=allocates,
            forceinline=inline,
        )
        with suppress(RuntimeError):  # Nowhere is writable: each process compiles for itself.
            kernel._cache = KernelCache(function)
        return cast(Callable[P, R], kernel)

    return decorate


def _bind(routine: str) -> Callable[..., None]:
    """Link a BLAS routine by symbol, since code that holds a raw address cannot be cached."""
    address = get_cython_function_address("scipy.linalg.cython_blas", routine)
    llvmlite.binding.add_symbol(f"streampca_{routine}", address)
    signature = numba.types.void(*[numba.types.voidptr] * 10)
    return cast(
        Callable[..., None], numba.types.ExternalFunction(f"streampca_{routine}", signature)
    )


_ssyrk, _dsyrk = _bind("ssyrk"), _bind("dsyrk")
_UPPER, _PLAIN, _TRANSPOSED = b"UNT"


@compiled()
def syrk(rows: Array, by_column: bool, n: int, product: Array) -> None:
    """Set the lower half of `product` to RᵀR, for the first n of `rows` or of its transpose.

    NumPy's `R.T @ R` reaches the same routine, but spends time to mirror the result.
    """
    # BLAS is column-major, so its upper triangle is our lower one.
    flags = np.array([_UPPER, _TRANSPOSED if by_column else _PLAIN], np.uint8)
    sizes = np.array([len(product), n, rows.shape[1]], np.int32)
    factors = np.zeros(2, rows.dtype)
    factors[0] = 1
    arguments = (
        *(flags.ctypes, flags[1:].ctypes, sizes.ctypes, sizes[1:].ctypes),
        *(factors.ctypes, rows.ctypes, sizes[2:].ctypes),
        *(factors[1:].ctypes, product.ctypes, sizes.ctypes),
    )
    if rows.itemsize == 4:
        _ssyrk(*arguments)
    else:
        _dsyrk(*arguments)


_controller = cache(ThreadpoolController)
_limit = ExitStack()
_limit_lock = threading.Lock()
_limit_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run BLAS on one thread, so that results do not depend on the number of cores.

    The limit is process-wide, so it lasts until the last thread that needs it has left.
    """
    global _limit_users
    with _limit_lock:
        if not _limit_users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _limit_users += 1
    try:
        yield
    finally:
        with _limit_lock:
            _limit_users -= 1
            if not _limit_users:
                _limit.close()
