"""Fitting the final networks of the candidates that were selected for the ensemble."""

from collections.abc import Mapping

from lcnn.engine.network import Network
from lcnn.tabular.model_selection.candidate import Candidate, SearchResult
from lcnn.tabular.model_selection.dataset_profile import DatasetProfile
from lcnn.tabular.model_selection.presets import Preset
from lcnn.tabular.model_selection.scheduler import FitScheduler, Stage

# Only a main member, with at least this ensemble weight, is worth its fold networks' size.
MIN_MAIN_MEMBER_WEIGHT = 0.2

REFIT_STAGE = Stage(time_fraction=0.9, progress_fraction=0.98)


def refit_members(
    member_weights: Mapping[Candidate, float],
    search_result: SearchResult,
    scheduler: FitScheduler,
    profile: DatasetProfile,
    preset: Preset,
) -> dict[Candidate, list[Network]]:
    """Return the networks of each candidate in `member_weights`.

    One network refitted on all rows is more accurate than the five from the folds, and a member
    gains from several in proportion to its weight. On a dataset large enough for screening, refits
    are costly, so a main member also keeps its fold networks. So does one with generated features,
    because each fold selects different ones. Fold networks also replace any refit that the time
    limit cancels. Networks that read text are too large for any member to have several.
    """
    is_large, reads_text = search_result.used_screening, profile.has_text or profile.is_bag_of_words
    n_refits = preset.n_large_table_refits if is_large else preset.n_small_table_refits
    network_counts = {
        candidate: 1 if reads_text else max(1, round(weight * n_refits))
        for candidate, weight in member_weights.items()
        if reads_text or n_refits
    }
    refits = scheduler.fit_on_all_rows(network_counts, REFIT_STAGE) if network_counts else {}
    networks_by_candidate = {}
    for candidate, weight in member_weights.items():
        networks = networks_by_candidate[candidate] = refits.get(candidate, [])
        is_main = weight >= MIN_MAIN_MEMBER_WEIGHT or not preset.limits_model_size
        gains_from_folds = is_large or candidate.config.feature_generators
        if not networks or (is_main and gains_from_folds and not reads_text):
            fold_indices = range(len(search_result.folds))
            networks.extend(candidate.fold_results[index].network for index in fold_indices)
    return networks_by_candidate
