"""The classifier that tunes its hyperparameters and ensembles the best networks."""

from lcnn.tabular.estimators.ensemble_search import EnsembleSearch
from lcnn.tabular.estimators.scikit_learn import ScikitLearnClassifier


class LCNNClassifierCV(EnsembleSearch, ScikitLearnClassifier):
    """A calibrated ensemble of networks, selected by cross-validation.

    The search covers penalties, regularizers, architectures and encodings. Each candidate is
    fitted on each fold, and those that improve the ensemble are refitted on all rows. From about
    2,000 rows, with the default candidates and an integer `cv`, the candidates are first screened
    on one fold, and the best is widened or trained longer while its log-loss falls by 1%.

    Parameters
    ----------
    cv : int, splitter or list of splits, default=5
        An integer means stratified, shuffled folds that keep `groups` together and respect the
        dependence between rows that `validation_` reports.
    preset : {"fast", "default", "best"}, default="default"
        The effort of the search. "fast" cross-validates one candidate and keeps the folds'
        networks. "best" tries more and larger candidates, and refits each member more often.
    scoring : str or callable, default=None
        The scikit-learn scorer that selects the ensemble. None is the log-loss, which usually
        gives the best accuracy too. A named scorer takes `pos_label` as positive. A callable
        receives out-of-fold probabilities as `X`, and an estimator that returns them.
    candidates : list, dict or callable, default=None
        A list of `LCNNClassifier` instances or of dicts of their parameters, or a dict of lists
        that defines a grid. In a dict, `early_stopping` defaults to False. A callable receives the
        default candidates as a list of dicts and returns the list to use instead; unlike a fixed
        list, that is screened and scaled up as the defaults are. The search seeds, weights and
        calibrates the networks, so it takes no `random_state`, `class_weight`, `calibration`,
        threshold or constraints from a candidate.
    feature_generators : "all", list of str or None, default="all"
        The kinds of feature that the search may derive from the columns, as in `LCNNClassifier`.
        If one explains a first model's residuals, the leading candidates get variants that read
        such features. A fixed list of `candidates` gets no variants.
    time_limit : float, default=None
        The time limit in seconds. The search skips candidates and shortens training to meet it.
        Compiling the engine, once after installation, is not counted.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each row's weight. Probabilities are calibrated to the weighted data.
    pos_label : label, default=None
        The positive one of two classes. None is the rarer.
    costs : dict, default=None
        The costs of a "false_negative" and a "false_positive"; an omitted one is 1. `threshold_`
        minimizes the total on out-of-fold probabilities.
    decision_metric : {"f1", "balanced_accuracy"} or dict, default=None
        The metric that `threshold_` maximizes instead. `{"min_recall": 0.8}` asks for the highest
        threshold with that recall, and `{"min_precision": 0.8}` for the lowest with that precision.
    monotonic_cst : dict or array-like of shape (n_columns,), default=None
        For each numeric or boolean column, 1 if the probability of `classes_[1]` must never fall
        as it rises, -1 if it must never rise, or 0. Needs two classes. "relu" replaces "silu".
    n_jobs : int, default=-1
        The number of networks trained in parallel; -1 is one per core. It never changes the model.
    numeric_features : list of str, default=None
        Columns of a data frame to read as numbers, even if they look like ids or categories.
    text_features : list of str, default=None
        Columns of a data frame to read as text, even if they look like ids or categories.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the folds and the networks.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    pos_label_ : label or None
        The positive class, if there are two.
    threshold_ : float or None
        `predict` returns `pos_label_` where its probability is at least this. None without `costs`
        or `decision_metric`, in which case it returns the most probable class.
    monotonic_cst_ : dict
        The sign of each constrained column, by name.
    cv_results_ : dict
        Columns with a row for each candidate: its `params`, its `weight` in the ensemble, the
        `n_folds` that it was fitted on, its out-of-fold `mean_test_score`, `log_loss` and `error`
        on those folds, its `rank_test_score`, and its `mean_fit_time` in seconds.
    best_params_ : dict
        The parameters of the best single candidate, for an `LCNNClassifier`.
    estimate_ : Estimate
        The `accuracy` and `log_loss` to expect on new entities, distinct rows and later dates, the
        `majority_rate`, and the `n_rows` that they were measured on. The selection of the ensemble
        is itself cross-validated, so it does not inflate them.
    recurring_estimate_ : Estimate or None
        The same for known entities, duplicates of training rows, or dates within the training
        period. None if the rows are independent, or with `groups` alone or a splitter.
    validation_ : ValidationSummary
        The dependence between rows that was given or detected, and so how they were split.
    oof_proba_ : ndarray of shape (n_rows, n_classes)
        Each row's probabilities from networks that were not trained on it, or NaN if no fold
        tested it. It is not saved in a model file.
    generated_features_ : list of str
        The derived features of the main network that has any, such as "price / cost".
    n_parameters_ : int
        The number of stored values that prediction needs.
    feature_importances_ : ndarray of shape (n_features_in_,)
        How much each column moves the probabilities, adding up to 1. Computed on first access.
    n_features_in_ : int
        The number of columns in `X`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of the columns. Defined only if they had names.
    """
