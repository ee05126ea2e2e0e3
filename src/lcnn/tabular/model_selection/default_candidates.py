"""The candidates that the search tries by default, and how they scale with the dataset."""

from lcnn.tabular.model_selection import portfolio
from lcnn.tabular.model_selection.dataset_profile import DatasetProfile
from lcnn.tabular.model_selection.presets import Preset
from lcnn.tabular.model_selection.text_candidates import TEXT_BUDGET_FACTOR, build_text_candidates
from lcnn.tabular.model_selection.wide_candidates import build_wide_candidates, is_wide_table
from lcnn.tabular.training.config import CandidateConfig, Params

# From this many rows, a five-fold search screens its candidates, so it can afford larger networks.
LARGE_TABLE_ROWS = 2000


def build_default_candidates(profile: DatasetProfile, preset: Preset) -> list[Params]:
    """Return the parameters of the candidates that suit a dataset with this `profile`."""
    if profile.n_rows < LARGE_TABLE_ROWS:
        templates = portfolio.SMALL_TABLE_BASE + portfolio.SMALL_TABLE_ADDITIONS
        n_candidates = preset.n_small_table_candidates
    else:
        templates = portfolio.LARGE_TABLE_BASE + portfolio.LARGE_TABLE_ADDITIONS
        n_candidates = preset.n_large_table_candidates
    if profile.has_text:
        return build_text_candidates(profile.n_rows, n_candidates)
    if profile.is_bag_of_words:
        templates = portfolio.BAG_OF_WORDS_TEMPLATES
    candidates = [template.build_params(profile.n_rows) for template in templates]
    if is_wide_table(profile):
        candidates = build_wide_candidates(profile.n_rows) + candidates
    return candidates[:n_candidates]


def scale_up_candidate(params: Params, profile: DatasetProfile) -> list[Params]:
    """Return a longer-trained and a wider variant of `params`, each about 3 times as costly."""
    config = CandidateConfig.from_params(params)
    widths = config.hidden_widths
    longer = params | {"max_iter": config.max_iter * 5 // 2}
    if profile.reads_tokens(config) and (not widths or profile.n_classes <= widths[0]):
        return [longer]  # Each additional unit would cost a weight per word and gain little.
    wider = params | {
        "hidden_layer_sizes": tuple(max(width + 16, width * 7 // 64 * 16) for width in widths),
        "learning_rate": portfolio.round_to_two_digits(config.peak_learning_rate * 0.7),
    }
    return [longer, wider]


def relax_candidate(params: Params) -> Params:
    """Return a variant of `params` for low-noise labels: three times the epochs, less penalty."""
    config = CandidateConfig.from_params(params)
    l2_penalty = config.l2_penalty
    return params | {
        "max_iter": 3 * config.max_iter,
        "complexity_penalty": portfolio.round_to_two_digits(config.complexity_penalty / 10),
        "l2_penalty": l2_penalty
        if l2_penalty == "auto"
        else portfolio.round_to_two_digits(l2_penalty / 3),
    }


def compute_cost_budget(profile: DatasetProfile) -> float:
    """Return the estimated seconds that the screened candidates may take together on one fold.

    It follows the cost of gradient boosting, which grows with the rows, classes and columns.
    """
    n_rows, n_classes = profile.n_rows, min(profile.n_classes, 50)
    column_factor = 1 + profile.n_dense_inputs / 200 + TEXT_BUDGET_FACTOR * profile.has_text
    return 0.35 * (n_rows / 4000) ** 0.9 * (n_classes / 2) ** 0.7 * column_factor
