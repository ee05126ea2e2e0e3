"""The Minimal Complexity Machine (Jayadeva 2015), the paper's linear programming baseline."""

from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve, lapack, solve_triangular
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from lcnn.common.parameter_validation import (
    OPEN_FRACTION,
    POSITIVE_NUMBER,
    Options,
    validate_parameters,
)

# Both linear programs are dense, and the simplex method takes roughly cubic time in their size.
_MAX_KERNEL_ROWS = 2_000
_MAX_CELLS = 6_000_000
_MAX_LINEAR_RANK = 500

_PREDICTION_BATCH_SIZE = 2_000

_PARAMETER_CONSTRAINTS = {
    "kernel": Options("linear", "rbf"),
    "C": POSITIVE_NUMBER,
    "gamma": Options("scale") | POSITIVE_NUMBER,
    "tol": OPEN_FRACTION,
}


class MCMClassifier(ClassifierMixin, BaseEstimator):
    """The soft-margin Minimal Complexity Machine, solved by HiGHS.

        minimize h + C·Σq   subject to   1 ≤ y·f(x) + q ≤ h   and   q ≥ 0

    f(x) is wᵀx + b, or Σ a·exp(−γ‖x − xⱼ‖²) + b over training rows xⱼ. More than two classes are
    fitted one-vs-rest.

    The coefficients a are not regularized, so a kernel that can interpolate the labels does so for
    any `C`, and only a small `gamma` smooths it. With imbalanced classes, a small `C` can yield a
    model that always predicts the majority class.

    Parameters
    ----------
    kernel : {"linear", "rbf"}, default="linear"
        The form of f.
    C : float, default=1.0
        The cost of each unit of slack q.
    gamma : float or "scale", default="scale"
        The RBF kernel's γ. "scale" is 1 / (n_features · X.var()), as in `SVC`.
    tol : float, default=1e-10
        A row becomes a support vector only if its squared distance from the span of the others, in
        the kernel's feature space, exceeds `tol`. Rounding errors would otherwise decide the fit.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    coef_ : ndarray of shape (n_outputs, n_features)
        The weights w, for the linear kernel. Two classes have one output.
    support_vectors_ : ndarray of shape (n_support, n_features)
        The rows xⱼ, for the RBF kernel.
    dual_coef_ : ndarray of shape (n_outputs, n_support)
        The coefficients a, for the RBF kernel.
    gamma_ : float
        The value of γ, for the RBF kernel.
    intercept_ : ndarray of shape (n_outputs,)
        The intercept b.
    h_ : ndarray of shape (n_outputs,)
        The optimal h.
    objective_ : ndarray of shape (n_outputs,)
        The optimal h + C·Σq.
    n_features_in_ : int
        The number of columns seen by `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names seen by `fit`, if `X` had any.
    """

    def __init__(
        self,
        kernel: Literal["linear", "rbf"] = "linear",
        C: float = 1.0,
        *,
        gamma: float | Literal["scale"] = "scale",
        tol: float = 1e-10,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.tol = tol

    def fit(self, X: Any, y: Any) -> Self:
        """Solve one linear program per output.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            Numeric features with no missing values.
        y : array-like of shape (n_rows,)
            The class labels.

        Returns
        -------
        MCMClassifier
            The fitted estimator.

        Raises
        ------
        ValueError
            If a parameter is invalid, `y` has one class, the solver fails or `X` is too large:
            more than 6 million cells, more than 2,000 rows with the RBF kernel, or more than 500
            of both rows and columns with the linear kernel.
        """
        validate_parameters(self, _PARAMETER_CONSTRAINTS)
        for attribute in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, attribute)
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        check_classification_targets(y)
        self._check_size(*X.shape)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y must have two or more classes; got one class, {classes[0]}.")
        positive_labels = np.arange(len(classes)) if len(classes) > 2 else np.array([1])
        signs = np.where(labels == positive_labels[:, None], 1.0, -1.0)
        X = _to_dense(X)
        (self._fit_linear if self.kernel == "linear" else self._fit_rbf)(X, signs)
        margins = signs * self._compute_outputs(X).T
        self.h_ = margins.max(axis=1).clip(min=1)
        self.objective_ = self.h_ + self.C * (1 - margins).clip(min=0).sum(axis=1)
        self.classes_ = classes
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Evaluate f(x) for each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The rows to evaluate.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            One value per class, or for two classes one value that is positive for `classes_[1]`.
        """
        check_is_fitted(self, "classes_")
        X = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        batches = gen_batches(X.shape[0], _PREDICTION_BATCH_SIZE)
        outputs = np.vstack([self._compute_outputs(_to_dense(X[batch])) for batch in batches])
        return outputs[:, 0] if len(self.classes_) == 2 else outputs

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_rows,)
            The predicted labels.
        """
        outputs = self.decision_function(X)
        return self.classes_[(outputs > 0).astype(int) if outputs.ndim == 1 else outputs.argmax(1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fit_linear(self, X: np.ndarray, signs: np.ndarray) -> None:
        # The optimum is invariant to the columns' units, but the solver's tolerances are not.
        center, scale = X.mean(axis=0), np.ptp(X, axis=0)
        scale[scale == 0] = np.inf
        basis = np.column_stack([(X - center) / scale, np.ones(len(X))])
        weights = np.array([_solve_dual(basis, output_signs, self.C) for output_signs in signs])
        self.coef_ = weights[:, :-1] / scale
        self.intercept_ = weights[:, -1] - self.coef_ @ center

    def _fit_rbf(self, X: np.ndarray, signs: np.ndarray) -> None:
        """Solve for f at the support vectors, which determines f at the other rows.

        Solving for a directly is so ill-conditioned that HiGHS stalls. Adding 1 to the kernel makes
        b = Σa without loss of generality: the kernel alone spans every f on the training rows.
        """
        self.gamma_ = 1 / (X.shape[1] * X.var() or 1) if self.gamma == "scale" else self.gamma
        gram_matrix = self._compute_kernel(X, X) + 1
        factor, pivots, rank, _ = lapack.dpstrf(gram_matrix, tol=self.tol, lower=True)
        support_indices, other_indices = pivots[:rank] - 1, pivots[rank:] - 1
        cholesky = factor[:rank, :rank]
        basis = np.zeros((len(X), rank))
        basis[support_indices, np.arange(rank)] = 1
        basis[other_indices] = solve_triangular(cholesky, factor[rank:, :rank].T, "T", lower=True).T
        values = np.array([_solve_dual(basis, output_signs, self.C) for output_signs in signs])
        self.support_vectors_ = X[support_indices]
        self.dual_coef_ = cho_solve((cholesky, True), values.T).T
        self.intercept_ = self.dual_coef_.sum(axis=1)

    def _compute_kernel(self, X: np.ndarray, centers: np.ndarray) -> np.ndarray:
        # scikit-learn's rbf_kernel expands the square, which loses the precision that `tol` needs.
        return np.exp(-self.gamma_ * cdist(X, centers, "sqeuclidean"))

    def _compute_outputs(self, X: np.ndarray) -> np.ndarray:
        if hasattr(self, "coef_"):
            return X @ self.coef_.T + self.intercept_
        return self._compute_kernel(X, self.support_vectors_) @ self.dual_coef_.T + self.intercept_

    def _check_size(self, n_rows: int, n_features: int) -> None:
        if n_rows > (row_limit := get_row_limit(self.kernel, n_features)):
            raise ValueError(
                f"X has {n_rows:,} rows and {n_features:,} columns, which is too large for "
                f"kernel={self.kernel!r}: the dense linear program supports at most {row_limit:,} "
                "rows with that many columns. Fit on a sample, or use LCNNClassifier."
            )


def get_row_limit(kernel: str, n_features: int) -> int:
    """Return the maximum number of rows with `n_features` columns that `fit` accepts."""
    row_limit = _MAX_CELLS // n_features
    if kernel == "rbf":
        return min(row_limit, _MAX_KERNEL_ROWS)
    return row_limit if n_features <= _MAX_LINEAR_RANK else min(row_limit, _MAX_LINEAR_RANK)


def _solve_dual(basis: np.ndarray, signs: np.ndarray, C: float) -> np.ndarray:
    """Return the optimal v for f = basis @ v, as the multipliers of the dual program.

    At the optimum q = max(0, 1 − y·f), so the upper constraint becomes y·f ≤ h with h ≥ 1. With G
    the basis times y, the dual has one constraint per column instead of two per row:

        maximize Σs − Σt   subject to   Gᵀ(s − t) = 0,  Σt ≤ 1,  0 ≤ s ≤ C,  t ≥ 0
    """
    n_rows, n_columns = basis.shape
    signed_basis = sparse.csc_array(basis.T * signs)
    program = {
        "c": np.repeat([-1.0, 1.0], n_rows),
        "A_ub": np.repeat([[0.0, 1.0]], n_rows, axis=1),
        "b_ub": [1.0],
        "A_eq": sparse.hstack([signed_basis, -signed_basis]),
        "b_eq": np.zeros(n_columns),
        "bounds": np.repeat([[0, C], [0, np.inf]], n_rows, axis=0),
    }
    # Dual simplex is faster, but can fail to converge on a degenerate program.
    for method in ("highs-ds", "highs-ipm"):
        options = {"presolve": False, "maxiter": 20 * (n_rows + n_columns)}
        result = linprog(**program, method=method, options=options)
        if result.success:
            return -result.eqlin.marginals
    raise ValueError(f"HiGHS failed to solve the MCM with C={C}: {result.message} Try a smaller C.")


def _to_dense(X: Any) -> np.ndarray:
    return X.toarray() if sparse.issparse(X) else X
