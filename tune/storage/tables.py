"""Our tables, beside Optuna's. A change here needs a step in migrations.py. Times are Unix seconds."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    TableClause,
    Text,
    column,
    table,
)

metadata = MetaData()


def _study_id(primary_key: bool = False) -> Column[int]:
    key = ForeignKey("tune_studies.id", ondelete="CASCADE")
    return Column("study_id", Integer, key, nullable=False, primary_key=primary_key)


schema = Table("tune_schema", metadata, Column("version", Integer, primary_key=True, autoincrement=False))

studies = Table(
    "tune_studies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("optuna_id", Integer, nullable=False),
    Column("document", JSON, nullable=False),  # the frozen study file
    Column("manifest", JSON, nullable=False),
    Column("versions", JSON, nullable=False),
    Column("queue", JSON, nullable=False),  # parameters for the first trials
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("search_closed", Boolean, nullable=False, default=False),
    Column("confirm_runs", Integer),  # the total to reach; null until the search ends
    Column("winner", Integer),
    Column("crashes_after", Integer, nullable=False, default=0),  # runs up to this id cannot halt it
    Column("created_at", Double, nullable=False),
    Column("claimed_at", Double, nullable=False, default=0.0),
    sqlite_autoincrement=True,  # a new study must never take a deleted one's id
)

# One row for each Optuna trial that a worker has claimed.
runs = Table(
    "tune_runs",
    metadata,
    Column("id", Integer, primary_key=True),
    _study_id(),
    Column("phase", Text, nullable=False),
    Column("slot", Integer, nullable=False),  # a place in the phase's budget, which retries share
    Column("subject", Integer),  # after the search: the trial whose config runs again
    Column("trial_id", Integer, nullable=False),
    Column("number", Integer, nullable=False),
    Column("worker_id", Text, nullable=False),
    Column("retry_of", Integer),
    Column("losses", Integer, nullable=False, default=0),  # earlier runs of this slot that were lost
    Column("params", JSON(none_as_null=True)),
    Column("config", JSON(none_as_null=True)),  # as drawn, and once completed as really used
    Column("outcome", Text),
    Column("reason", Text),
    Column("awaits_retry", Boolean, nullable=False, default=False),
    Column("rewards", JSON(none_as_null=True)),
    Column("cost", Double),
    Column("mean_cost", Double),
    Column("holdout_score", Double),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    Index("tune_runs_by_study", "study_id", "phase", "outcome"),
    Index("tune_runs_by_outcome", "outcome"),
    sqlite_autoincrement=True,
)

workers = Table(
    "tune_workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("only_study", Text),
    Column("beat_at", Double, nullable=False),
    Column("grace_seconds", Double, nullable=False),
    Column("timesteps", BigInteger),
    Column("steps_per_second", Double),
    Column("reward", Double),
    Column("refusals", JSON, nullable=False),  # why it cannot run a study, by the study's name
)

artifacts = Table(
    "tune_artifacts",
    metadata,
    Column("id", Text, primary_key=True),
    _study_id(),
    Column("run_id", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Index("tune_artifacts_by_study", "study_id", "kind"),
)

files = Table(
    "tune_files",
    metadata,
    _study_id(primary_key=True),
    Column("sha256", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)


def _of_trials(name: str, *columns: str) -> TableClause:
    return table(name, column("trial_id"), *map(column, columns))


# The tables of Optuna's that we query directly.
optuna_studies = table("studies", column("study_id"), column("study_name"))
optuna_trials = _of_trials("trials", "study_id", "number", "state")
optuna_params = _of_trials("trial_params", "param_name", "param_value", "distribution_json")
optuna_values = _of_trials("trial_values", "value", "value_type")
optuna_intermediate_values = _of_trials(
    "trial_intermediate_values", "step", "intermediate_value", "intermediate_value_type"
)
optuna_user_attributes = _of_trials("trial_user_attributes", "key", "value_json")
optuna_system_attributes = _of_trials("trial_system_attributes", "key", "value_json")
