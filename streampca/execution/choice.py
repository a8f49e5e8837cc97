"""Choosing a solver: the cheapest of those that fit in memory."""

from typing import NamedTuple

from streampca.core import krylov
from streampca.core.model import Solver
from streampca.errors import Error
from streampca.execution.memory import Footprint

# Up to this many features the solve takes under a second, and the moments are worth keeping.
_FEW_FEATURES = 2_500
# Seconds on one core. Only their ratios matter.
_MULTIPLY_ADD_BYTE, _SPARSE_PAIR, _SPARSE_MULTIPLY_ADD = 3.3e-12, 1e-9, 1.2e-10
_READ_BYTE, _SOLVE_CUBE = 1e-9, 4.5e-11
_USUAL_PRODUCTS, _USUAL_COUNT_FOR_A_SHARE = 30, 200
_SMALL_CELLS = 1 << 24  # of sparse data that may be made dense


class Choice(NamedTuple):
    solver: Solver
    reason: str


def ranked(footprint: Footprint, rereadable: bool, stored_for: str = "") -> list[Choice]:
    """The solvers that the job allows, the cheapest first."""
    pca, m, n = footprint.request.job.pca, footprint.n_features, footprint.rows
    if stored_for and pca.solver not in ("auto", "covariance"):
        raise Error(
            f"{stored_for} stores moments, and the {pca.solver} solver has none. Use covariance."
        )
    if pca.solver != "auto":
        return [Choice(pca.solver, "pca.solver asks for it")]
    if stored_for:
        return [Choice("covariance", f"its moments are what {stored_for} stores")]
    if not rereadable:
        return [Choice("covariance", "the rows can be read only once")]
    costs = _seconds(footprint, n or 100 * m)
    if n is None or n > m or (footprint.is_sparse and n * m > _SMALL_CELLS):
        del costs["gram"]
    reasons = {
        "covariance": f"it takes one pass, and {m:,} features are few enough to solve for",
        "gram": f"there are fewer rows than features, so it solves for {n or 0:,} and not {m:,}",
        "krylov": "rows and features are both too many for a matrix of either to pay",
    }
    return [Choice(solver, reasons[solver]) for solver in sorted(costs, key=costs.__getitem__)]


def _seconds(footprint: Footprint, n: int) -> dict[Solver, float]:
    m = footprint.n_features
    cells = footprint.row_cells
    wanted = footprint.request.job.pca.n_components
    count = _USUAL_COUNT_FOR_A_SHARE if isinstance(wanted, float) else wanted or min(n, m)
    dense, block = _MULTIPLY_ADD_BYTE * footprint.dtype.itemsize, krylov.block_size(count, m)
    read = n * footprint.row_bytes * _READ_BYTE
    scatter = n * min(m * m * dense, cells * cells * _SPARSE_PAIR) / 2
    product = 2 * n * cells * block * (_SPARSE_MULTIPLY_ADD if footprint.is_sparse else dense)
    orthogonalizing = 40 * m * block**2 * 8 * _MULTIPLY_ADD_BYTE
    return {
        # Halved, since its moments allow merge and partial_fit.
        "covariance": (read + scatter + m**3 * _SOLVE_CUBE) / 2 * (m > _FEW_FEATURES),
        "gram": 2 * read + n * n * m * dense / 2 + n**3 * _SOLVE_CUBE,
        "krylov": _USUAL_PRODUCTS * (read + product + orthogonalizing),
    }
