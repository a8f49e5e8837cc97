"""The steps that Numba cannot arrange by itself, most of them in whole vector registers.

They are spelt in LLVM's portable instructions, and check no bounds. Each row of a matrix given to
them must be contiguous.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.extending import intrinsic

# Numba keys its cache by these same features.
_CHOSEN = numba.config.CPU_FEATURES
_FEATURES = codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN
# A patch of sums takes half the registers: 32 of 64 bytes with AVX-512, and else 16 of 32.
VECTOR_BYTES, _SUMS = (64, 16) if "+avx512f" in _FEATURES else (32, 8)
ROW_VECTORS, COLUMNS = 2, 4  # across a patch, for a tile by row and by column
ROW_HEIGHT, COLUMN_HEIGHT = _SUMS // ROW_VECTORS, _SUMS // COLUMNS
_PAGE_BYTES = 4096
_INT, _INDEX = ir.IntType(32), ir.IntType(64)


class _Code:
    """Writes the body of one step."""

    def __init__(self, context: Any, builder: Any, kinds: Sequence[Any]) -> None:
        self._context, self.builder, self._kinds = context, builder, kinds

    def cells(self, arguments: Sequence[Any], number: int) -> Callable[..., Any]:
        """Return what gives the address in an array for each axis's terms of an index."""
        build = self.builder
        array = self._context.make_array(self._kinds[number])(
            self._context, build, arguments[number]
        )

        def address(*indexes: Sequence[Any]) -> Any:
            *rows, column = (self._sum(terms) for terms in indexes)
            start = array.data
            for row in rows:
                step = build.mul(row, build.extract_value(array.strides, 0))
                start = build.bitcast(build.gep(self._bytes(start), [step]), start.type)
            return build.gep(start, [column])

        return address

    def load(self, address: Any, lanes: int) -> Any:
        kind = ir.VectorType(address.type.pointee, lanes)
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()), align=1)

    def store(self, vector: Any, address: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(address, vector.type.as_pointer()), align=1)

    def picked(self, a: Any, b: Any, lanes: Sequence[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(_INT, len(lanes))(list(lanes)))

    def halved(self, a: Any, b: Any, run: int) -> Any:
        """Add the two halves of each run of lanes: those of a, and then those of b."""
        first = [
            lane for lane in range(a.type.count * (1 if a is b else 2)) if lane % run < run // 2
        ]
        second = [lane + run // 2 for lane in first]
        return self.builder.fadd(self.picked(a, b, first), self.picked(a, b, second))

    def vector(self, cells: Sequence[Any]) -> Any:
        vector = ir.VectorType(cells[0].type, len(cells))(None)
        for lane, cell in enumerate(cells):
            vector = self.builder.insert_element(vector, cell, _INT(lane))
        return vector

    def prefetch(self, address: Any, offset: Any) -> None:
        """Begin to load the cache line `offset` bytes past an address. It need not exist."""
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        fetch = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
        byte = self.builder.gep(self._bytes(address), [offset])
        self.builder.call(fetch, [byte, _INT(0), _INT(3), _INT(1)])

    def widened(self, vector: Any) -> Any:
        kind = ir.VectorType(ir.DoubleType(), vector.type.count)
        return vector if vector.type == kind else self.builder.fpext(vector, kind)

    def add_to(self, address: Any, vector: Any) -> None:
        self.store(self.builder.fadd(self.load(address, vector.type.count), vector), address)

    def summed(
        self, count: Any, kind: Any, factors: Callable[[Any], list[tuple[Any, Any]]]
    ) -> list[Any]:
        """Sum each pair's products over a loop, in registers."""
        build, bits = self.builder, 64 if kind.element == ir.DoubleType() else 32
        signature = ir.FunctionType(kind, [kind] * 3)
        name = f"llvm.fmuladd.v{kind.count}f{bits}"
        multiply_add = cgutils.get_or_insert_function(build.module, signature, name)
        sums = [cgutils.alloca_once_value(build, kind(None)) for _ in range(_SUMS)]
        with cgutils.for_range(build, count) as loop:
            for total, pair in zip(sums, factors(loop.index), strict=True):
                build.store(build.call(multiply_add, [*pair, build.load(total)]), total)
        return [build.load(total) for total in sums]

    def _sum(self, terms: Sequence[Any]) -> Any:
        total = _INDEX(sum(term for term in terms if isinstance(term, int)))
        for term in terms:
            total = total if isinstance(term, int) else self.builder.add(total, term)
        return total

    def _bytes(self, address: Any) -> Any:
        return self.builder.bitcast(address, cgutils.voidptr_t)


def _typed(write: Callable[..., None], *kinds: Any) -> tuple[Any, Callable[..., None]]:
    """What Numba asks of an intrinsic. `write` gets each array as a function for addresses."""
    is_array = [isinstance(kind, numba.types.Array) for kind in kinds]
    kinds = tuple(k if array else numba.int64 for k, array in zip(kinds, is_array, strict=True))

    def generate(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        code = _Code(context, builder, kinds)
        given = (code.cells(arguments, n) if is_array[n] else v for n, v in enumerate(arguments))
        write(code, *given)

    return numba.void(*kinds), generate


def _vector_of(address: Any) -> Any:
    cell = address.type.pointee
    return ir.VectorType(cell, VECTOR_BYTES // (8 if cell == ir.DoubleType() else 4))


def _row_patch(
    code: _Code, a: Any, b: Any, i: Any, j: Any, low: Any, n: Any, sums: Any, at: Any
) -> None:
    """Add a patch of AᵀB at (i, j), for the n rows from `low` on, to float64 sums[at:, :]."""
    kind = _vector_of(b([0], [0]))

    def factors(k: Any) -> list[tuple[Any, Any]]:
        code.prefetch(sums([at], [0]), code.builder.mul(k, _INDEX(16)))  # Few fit the cache.
        across = [
            code.load(b([low, k], [j, c * kind.count]), kind.count) for c in range(ROW_VECTORS)
        ]
        cells = (code.load(a([low, k], [i, r]), 1) for r in range(ROW_HEIGHT))
        down = [code.picked(cell, cell, [0] * kind.count) for cell in cells]
        return [(one, other) for one in down for other in across]

    for number, total in enumerate(code.summed(n, kind, factors)):
        r, c = divmod(number, ROW_VECTORS)
        code.add_to(sums([at, r], [c * kind.count]), code.widened(total))


def _turned_patch(code: _Code, a: Any, *rest: Any) -> None:
    """The same for AB."""
    _row_patch(code, lambda row, column: a(column, row), *rest)


def _column_patch(
    code: _Code, a: Any, b: Any, i: Any, j: Any, low: Any, n: Any, sums: Any, at: Any
) -> None:
    """The same for ABᵀ, where n counts whole vectors of columns."""
    kind = _vector_of(b([0], [0]))

    def factors(k: Any) -> list[tuple[Any, Any]]:
        place = low, code.builder.mul(k, _INDEX(kind.count))
        down = [code.load(a([i, r], place), kind.count) for r in range(COLUMN_HEIGHT)]
        across = [code.load(b([j, c], place), kind.count) for c in range(COLUMNS)]
        return [(one, other) for one in down for other in across]

    totals, run = code.summed(n, kind, factors), kind.count
    for _ in range(2):  # Until each vector holds one row of the patch.
        totals = [code.halved(totals[k], totals[k + 1], run) for k in range(0, len(totals), 2)]
        run //= 2
    for number, row in enumerate(map(code.widened, totals)):
        while row.type.count > COLUMNS:
            row = code.halved(row, row, row.type.count // COLUMNS)
        code.add_to(sums([at, number], [0]), row)


def _turning(size: int) -> Callable[..., None]:
    def write(code: _Code, source: Any, top: Any, left: Any, target: Any) -> None:
        """Copy a square of cells to its mirrored place."""
        rows = [code.load(source([top, r], [left]), size) for r in range(size)]
        for r in range(size):  # The processor does not foresee this order.
            code.prefetch(source([top, r], [left]), _INDEX(_PAGE_BYTES))
        dealt = [lane // 2 + lane % 2 * size for lane in range(2 * size)]
        for _ in range(size.bit_length() - 1):  # So many perfect shuffles transpose it.
            pairs = zip(rows[: size // 2], rows[size // 2 :], strict=True)
            rows = [
                code.picked(a, b, half) for a, b in pairs for half in (dealt[:size], dealt[size:])
            ]
        for r, row in enumerate(rows):
            code.store(row, target([left, r], [top]))

    step: Callable[..., None] = intrinsic(
        lambda _, source, top, left, target: _typed(write, source, top, left, target)
    )
    return step


def _eight_numbers(code: _Code, data: Any, at: Any, bits: Any, out: Any, first: Any) -> None:
    """Unpack numbers of up to 28 bits from data[at:] into out[first:]. Each word holds two."""
    build, words, shifts = code.builder, [], []
    for pair in range(4):
        bit = build.mul(bits, _INDEX(2 * pair))
        address = data([at, build.lshr(bit, _INDEX(3))])
        words.append(build.load(build.bitcast(address, _INDEX.as_pointer()), align=1))
        shifts += [shift := build.and_(bit, _INDEX(7)), build.add(shift, bits)]
    mask = build.sub(build.shl(_INDEX(1), bits), _INDEX(1))
    doubled = code.vector([word for word in words for _ in range(2)])
    numbers = build.and_(build.lshr(doubled, code.vector(shifts)), code.vector([mask] * 8))
    target = out([first])
    code.store(build.trunc(numbers, ir.VectorType(target.type.pointee, 8)), target)


def _patching(write: Callable[..., None]) -> Callable[..., None]:
    step: Callable[..., None] = intrinsic(
        lambda _, a, b, i, j, low, n, sums, at: _typed(write, a, b, i, j, low, n, sums, at)
    )
    return step


def _fused(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once."""
    return numba.float64(*[numba.float64] * 3), lambda _, builder, __, given: builder.fma(*given)


def _trailing_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Sequence[Any]) -> Any:
        return builder.cttz(given[0], ir.IntType(1)(0))

    return numba.uint64(numba.uint64), generate


fused, trailing_zeros = intrinsic(_fused), intrinsic(_trailing_zeros)
add_row_patch, add_column_patch = _patching(_row_patch), _patching(_column_patch)
add_turned_patch = _patching(_turned_patch)
unpack_eight = intrinsic(
    lambda _, data, at, bits, out, first: _typed(_eight_numbers, data, at, bits, out, first)
)
turn_eight, turn_four = _turning(8), _turning(4)
