"""The private names that each hook uses. A write to one that was renamed would pass in silence."""

from __future__ import annotations

import functools
import inspect
import pkgutil
from collections.abc import Iterator

from respot.trainer.frameworks.table import numbers_of

# By package and owner. `name@2.6` may be absent before that release.
PRIVATE_NAMES = {
    "transformers": {
        "Trainer": "_save_checkpoint _load_from_checkpoint _load_rng_state _total_loss_scalar "
        "_load_optimizer_and_scheduler _save_optimizer_and_scheduler _save_rng_state _save_scaler "
        "_push_from_checkpoint _determine_best_metric _eval_dataloaders "
        "_globalstep_last_logged _initial_global_step@5.27 _tr_loss@5.27",
    },
    "lightning": {
        "Trainer": "_checkpoint_connector _logger_connector",
        "callbacks:ModelCheckpoint": "_last_global_step_saved _last_checkpoint_saved "
        "_defer_save_until_validation@2.6",
        "callbacks:LearningRateFinder": "_early_exit _attr_name",
        "callbacks:BatchSizeFinder": "_batch_arg_name",
        "loops:_FitLoop": "_data_fetcher _combined_loader _restarting "
        "_should_reload_train_dl "
        "_loaded_from_state_dict@2.6 _resuming_from_checkpoint@2.6",
        "loops:_EvaluationLoop": "_should_reload_val_dl",
        "loops:_TrainingEpochLoop": "_batches_that_stepped _should_check_val_fx _results "
        "_num_ready_batches_reached",
        "trainer.connectors.checkpoint_connector:_CheckpointConnector": "_loaded_checkpoint "
        "_restore_modules_and_callbacks",
        "trainer.connectors.logger_connector:_LoggerConnector": "_callback_metrics",
        "trainer.connectors.logger_connector.result:_ResultMetric": "_computed _defaults "
        "_update_count",
        "utilities:CombinedLoader": "_state_dicts _load_state_dicts _iterator",
        "utilities.combined_loader:_ModeIterator": "_idx",
        "plugins:AsyncCheckpointIO": "_executor _error",
    },
    "keras": {
        "Model": "_initial_epoch",
        "callbacks:CallbackList": "_model _flush_futures",
        "optimizers:Optimizer": "_trainable_variables",
        "src.trainers.epoch_iterator:EpochIterator": "_enumerate_iterator",
    },
    "orbax.checkpoint": {
        "CheckpointManager": "_finalize _sort_checkpoints_by_metrics _save_decision_policy "
        "_preservation_policy _options _get_write_step_directory",
    },
}


@functools.cache
def require_names(package: str, module: str = "") -> None:
    """Raises AttributeError before the training, where that is of no harm."""
    module = module or package
    release = numbers_of(package if module.startswith(package) else module)
    for owner, wanted in PRIVATE_NAMES[package].items():
        kind = pkgutil.resolve_name(f"{module}{'.' if ':' in owner else ':'}{owner}")
        known = set(_names_in(kind))
        for name, _, since in (word.partition("@") for word in wanted.split()):
            if name not in known and release >= tuple(map(int, filter(None, since.split(".")))):
                raise AttributeError(f"{kind.__name__} has no {name}")


def _names_in(kind: type) -> Iterator[str]:
    """Also those that its methods use, as many a field is first set during the training."""
    for name, member in (pair for base in kind.__mro__ for pair in vars(base).items()):
        yield name
        if inspect.isfunction(member):
            yield from inspect.unwrap(member).__code__.co_names
