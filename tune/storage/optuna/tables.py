"""The tables of Optuna's that we query directly."""

from sqlalchemy import TableClause, column, table


def _of_trials(name: str, *columns: str) -> TableClause:
    return table(name, column("trial_id"), *map(column, columns))


studies = table("studies", column("study_id"), column("study_name"))
study_notes = table("study_system_attributes", column("study_id"), column("key"), column("value_json"))
trials = _of_trials("trials", "study_id", "number", "state")
params = _of_trials("trial_params", "param_name", "param_value", "distribution_json")
intermediate_values = _of_trials(
    "trial_intermediate_values", "step", "intermediate_value", "intermediate_value_type"
)
user_attributes = _of_trials("trial_user_attributes", "key", "value_json")
system_attributes = _of_trials("trial_system_attributes", "key", "value_json")
