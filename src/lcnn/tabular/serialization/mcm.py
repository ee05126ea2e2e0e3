"""An `MCMClassifier` as the JSON header and the named arrays of a model file."""

import warnings

from sklearn.utils.validation import check_is_fitted

from lcnn.tabular.estimators.mcm import MCMClassifier
from lcnn.tabular.serialization.packing import Arrays, Header

# File key -> fitted attribute. The kernel determines which of them exist.
_HEADER_ATTRIBUTES = {
    "classes_": "classes_",
    "feature_names_in_": "feature_names_in_",
    "gamma_": "gamma_",
    "n_features_in_": "n_features_in_",
}
_ARRAY_ATTRIBUTES = {
    "coef_": "coef_",
    "dual_coef_": "dual_coef_",
    "h_": "h_",
    "intercept_": "intercept_",
    "objective_": "objective_",
    "support_vectors_": "support_vectors_",
}


def serialize_mcm(estimator: MCMClassifier) -> tuple[Header, Arrays]:
    """Return the header and the arrays of the model file of a fitted `estimator`."""
    check_is_fitted(estimator, "classes_")
    findings, arrays = (
        {key: getattr(estimator, name) for key, name in names.items() if hasattr(estimator, name)}
        for names in (_HEADER_ATTRIBUTES, _ARRAY_ATTRIBUTES)
    )
    if "support_vectors_" in arrays:
        warnings.warn(
            f"With kernel='rbf', the model file contains {len(estimator.support_vectors_):,} "
            "training rows as support vectors. Share it only as you would share the data.",
            stacklevel=4,
        )
    params = {name: getattr(estimator, name) for name in MCMClassifier().get_params()}
    return {"kind": "mcm", "params": params, "findings": findings}, arrays


def deserialize_mcm(header: Header, arrays: Arrays) -> MCMClassifier:
    """Return the fitted estimator that `serialize_mcm` turned into `header` and `arrays`."""
    estimator = MCMClassifier(**header["params"])
    for names, values in ((_HEADER_ATTRIBUTES, header["findings"]), (_ARRAY_ATTRIBUTES, arrays)):
        for key, value in values.items():
            setattr(estimator, names[key], value)
    return estimator
