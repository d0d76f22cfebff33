"""Defines `FactoredMatrix`, a matrix of low rank that is stored as the product of two thin ones."""

import math
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxtutor.tree.arrays import is_array
from jaxtutor.tree.node import Node

MAX_ENTRIES = 2**30
"""The most entries that `FactoredMatrix.full` computes. In float32 they take 4 GiB."""


class FactoredMatrix(Node):
    """Holds the matrix `left @ right` without computing it, or one such matrix for each head.

    `@` with an array or another factored matrix gives a factored matrix, so a circuit from every
    token to every token takes little memory. `@` with a vector gives an array. An index picks
    heads, as in `matrices[3]`.

    Attributes:
        left: The first factor, `[..., row, rank]`.
        right: The second factor, `[..., rank, column]`.

    >>> matrix = jt.FactoredMatrix(jnp.array([[1.0], [2.0]]), jnp.array([[3.0, 4.0]]))
    >>> matrix.full().tolist()
    [[3.0, 4.0], [6.0, 8.0]]
    >>> (jnp.ones((50_000, 2)) @ matrix).shape
    (50000, 2)
    """

    left: Float[Array, "*head row rank"]
    right: Float[Array, "*head rank column"]

    __array_ufunc__ = None  # NumPy then leaves `array @ matrix` to this class

    def __post_init__(self) -> None:
        left_shape = np.shape(self.left)
        right_shape = np.shape(self.right)
        are_matrices = len(left_shape) >= 2 and len(right_shape) >= 2
        if not are_matrices or left_shape[-1] != right_shape[-2]:
            raise ValueError(
                "The factors must be [..., row, rank] and [..., rank, column], but their shapes "
                f"are {left_shape} and {right_shape}."
            )
        leading_shape = np.broadcast_shapes(left_shape[:-2], right_shape[:-2])
        left = jnp.broadcast_to(self.left, leading_shape + left_shape[-2:])
        right = jnp.broadcast_to(self.right, leading_shape + right_shape[-2:])
        object.__setattr__(self, "left", left)
        object.__setattr__(self, "right", right)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the product, `[..., row, column]`."""
        return (*self.left.shape[:-1], self.right.shape[-1])

    @property
    def T(self) -> "FactoredMatrix":
        """The matrix with its rows and its columns swapped. The heads stay first."""
        return FactoredMatrix(self.right.mT, self.left.mT)

    def full(self) -> Float[Array, "*head row column"]:
        """Returns the product as an array. It may have about a billion entries at most."""
        if math.prod(self.shape) > MAX_ENTRIES:
            raise ValueError(
                f"A matrix of shape {self.shape} is too large to compute: the limit is "
                f"{MAX_ENTRIES:,} entries. Pick one head, as in matrices[3], or some tokens, as in "
                "embedding[ids] @ matrix."
            )
        return self.left @ self.right

    def diagonal(self) -> Float[Array, "*head row"]:
        """Returns the diagonal of a square matrix."""
        self._check_is_square("a diagonal")
        return (self.left * self.right.mT).sum(axis=-1)

    def eigenvalues(self) -> Array:
        """Returns `rank` complex eigenvalues of a square matrix. All its others are zero."""
        self._check_is_square("eigenvalues")
        # A @ B and B @ A have the same eigenvalues, apart from zeros.
        return jnp.linalg.eigvals(self.right @ self.left)

    def svd(self) -> tuple[Array, Array, Array]:
        """Returns `(u, s, vh)` as `jnp.linalg.svd` does, with `rank` singular values at most."""
        row_basis, left_core = jnp.linalg.qr(self.left)
        column_basis, right_core = jnp.linalg.qr(self.right.mT)
        u, singular_values, vh = jnp.linalg.svd(left_core @ right_core.mT, full_matrices=False)
        return row_basis @ u, singular_values, vh @ column_basis.mT

    def norm(self) -> Float[Array, "*head"]:
        """Returns the Frobenius norm, which is the root of the sum of the squared entries."""
        return jnp.linalg.norm(with_few_rows(self), axis=(-2, -1))

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, FactoredMatrix):
            self._check_product(self.shape, other.shape)
            return FactoredMatrix(self.left, (self.right @ other.left) @ other.right)
        if not is_array(other):
            return NotImplemented
        self._check_product(self.shape, other.shape)
        if other.ndim == 1:
            return jnp.einsum("...ir,...r->...i", self.left, self.right @ other)
        return FactoredMatrix(self.left, self.right @ other)

    def __rmatmul__(self, other: Any) -> Any:
        if not is_array(other):
            return NotImplemented
        self._check_product(other.shape, self.shape)
        if other.ndim == 1:
            return self.T @ other
        return FactoredMatrix(jnp.matmul(other, self.left), self.right)

    def __getitem__(self, index: Any) -> "FactoredMatrix":
        # NumPy checks the index. JAX would give the last head for one that is out of range.
        leading_shape = self.shape[:-2]
        try:
            numbers = np.arange(math.prod(leading_shape)).reshape(leading_shape)[index]
        except IndexError as error:
            raise IndexError(
                f"An index picks among the matrices of {self.shape}, but {error}. For rows and "
                "columns, multiply with @ or index matrix.full()."
            ) from None
        left = self.left.reshape(-1, *self.left.shape[-2:])
        right = self.right.reshape(-1, *self.right.shape[-2:])
        return FactoredMatrix(left[numbers], right[numbers])

    def __iter__(self) -> Iterator["FactoredMatrix"]:
        return (self[index] for index in range(self.shape[0]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.full(), dtype)

    def summary(self) -> str:
        """Returns the shape and the rank."""
        if not is_array(self.left) or not is_array(self.right) or self.left.ndim < 2:
            return ""  # `jax.tree.map` can put anything there
        return f"{' × '.join(map(str, self.shape))}, rank {self.left.shape[-1]}"

    def _check_is_square(self, wanted: str) -> None:
        if self.shape[-2] != self.shape[-1]:
            raise ValueError(f"Only a square matrix has {wanted}, but this is {self.shape}.")

    @staticmethod
    def _check_product(first: tuple[int, ...], second: tuple[int, ...]) -> None:
        if not first or not second or first[-1] != second[-2:][0]:
            raise ValueError(f"A matrix of shape {first} can't be multiplied by one of {second}.")


def with_few_rows(matrix: FactoredMatrix) -> Float[Array, "*head rank column"]:
    """Returns an array of at most `rank` rows whose products have the same norms as the matrix's.

    That is, `with_few_rows(matrix) @ other` has the Frobenius norm of `matrix @ other`.
    """
    # The Q of `left = Q @ R` keeps the length of every vector, so it can be left out.
    return jnp.linalg.qr(matrix.left, mode="r") @ matrix.right
