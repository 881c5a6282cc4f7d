"""Our tables, beside Optuna's. A change here needs an upgrade in migrations/. Times are Unix seconds."""

from typing import Any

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
    Text,
)

metadata = MetaData()


def _study_id(primary_key: bool = False) -> Column[int]:
    key = ForeignKey("tune_studies.id", ondelete="CASCADE")
    return Column("study_id", Integer, key, nullable=False, primary_key=primary_key)


def _json(name: str) -> Column[Any]:
    return Column(name, JSON(none_as_null=True))


schema = Table(
    "tune_schema",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("release", Text),  # the first release of tune that reads this version
)

studies = Table(
    "tune_studies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    # Ids come round again after a restore, and Optuna's after a deletion. This never does.
    Column("token", Text, nullable=False, server_default=""),
    Column("optuna_id", Integer, nullable=False),
    Column("confirmation_id", Integer),  # the Optuna study that mirrors the runs after the search
    Column("document", JSON, nullable=False),  # the frozen study file
    Column("defaults", JSON, nullable=False, server_default="{}"),  # as they were at its submission
    _json("written"),  # the part of the document that is the user's own
    _json("flagged"),  # the settings that a flag last set
    Column("manifest", JSON, nullable=False),
    Column("versions", JSON, nullable=False),
    Column("artifact_store", Text),  # a folder or an s3:// address, or null for the database
    Column("queue", JSON, nullable=False),  # parameters for the first trials
    Column("warnings", JSON, nullable=False, server_default="[]"),
    _json("references"),  # what agents that learnt nothing score on each task's test episodes
    _json(
        "memory"
    ),  # in MB: what the check expects a "run" to need, and the most that a "machine" has offered
    Column("confirm_every", Integer, nullable=False, server_default="5"),  # trials to a run, by default
    Column("setup_seconds", Double, nullable=False, server_default="0"),  # of the check before its creation
    Column("created_at", Double, nullable=False),
    Column("claimed_at", Double, nullable=False, default=0.0),
    # The life cycle, which only search/lifecycle/transitions.py changes.
    Column("stage", Text, nullable=False, server_default="search"),
    Column("pause", Text),
    Column("reason", Text),
    Column("confirm_rounds", Integer, nullable=False, server_default="0"),  # the total to reach
    Column("winner", Integer),
    Column("crashes_since", Double, nullable=False, server_default="0"),  # earlier ones cannot halt it
    sqlite_autoincrement=True,  # a new study must never take a deleted one's id
)

# One drawn config.
trials = Table(
    "tune_trials",
    metadata,
    Column("id", Integer, primary_key=True),
    _study_id(),
    Column(
        "slot", Integer, nullable=False
    ),  # its place in the budget, which fixes its seeds. Below 0 if carried
    Column("optuna_id", Integer, nullable=False),
    Column("number", Integer, nullable=False),
    _json("params"),
    Column("outcome", Text),
    Column("reason", Text),
    _json("rewards"),
    _json("other_curves"),
    Column("cost", Double),
    Column("mean_cost", Double),
    Column("violation", Double),
    Column("was_winner", Boolean, nullable=False, default=False),
    Column("ended_at", Double),
    Column("seconds", Double),
    Column("shorter_id", Integer),
    Index("tune_trials_by_outcome", "study_id", "outcome"),
    Index("tune_trials_by_slot", "study_id", "slot", unique=True),
    sqlite_autoincrement=True,
)

# One training of a config on one task with one seed.
runs = Table(
    "tune_runs",
    metadata,
    Column("id", Integer, primary_key=True),
    _study_id(),
    Column("trial_id", Integer),  # null for the runs of a baseline that has been replaced
    Column("phase", Text, nullable=False),
    Column("slot", Integer, nullable=False),  # its trial's, or its round's place in the phase
    Column("task", Text),
    Column("repeat", Integer, nullable=False, default=0),  # which of the trial's seeds
    Column("timesteps", BigInteger),  # its planned length, or null for that of the search
    _json("config"),  # as drawn, and once its training has begun as really used
    Column("engine_reason", Text),
    _json("versions"),
    Column("outcome", Text),
    Column("reason", Text),
    _json("rewards"),
    _json("other_curves"),  # of the objectives after the first
    _json("steps"),
    _json("metrics"),
    _json("violations"),  # how far each evaluation is outside the constraints
    _json("pruner_notes"),
    Column("cost", Double),
    Column("mean_cost", Double),
    Column("holdout_score", Double),
    _json("holdout_metrics"),
    _json("references"),  # what agents that learnt nothing score on its holdout episodes
    Column("agent_failed", Boolean, nullable=False, default=False),  # its agent could not be stored
    Index("tune_runs_by_phase", "study_id", "phase"),
    Index("tune_runs_by_trial", "trial_id"),
    sqlite_autoincrement=True,
)

# One worker's try at a run.
attempts = Table(
    "tune_attempts",
    metadata,
    Column("id", Text, primary_key=True),  # random, so that a restored database never gives it out again
    _study_id(),
    Column("run_id", Integer, nullable=False),
    Column("worker_id", Text, nullable=False),
    Column("optuna_id", Integer, nullable=False),  # the Optuna trial that shows it
    Column("number", Integer, nullable=False),
    Column("resumed", Boolean, nullable=False, default=False),
    Column("outcome", Text),
    Column("reason", Text),
    Column("timesteps", BigInteger),
    Column("cpu_seconds", Double),
    Column("seconds", Double),  # for which its worker was awake at it
    Column("startup_seconds", Double),
    Column("evaluation_seconds", Double),
    _json("left_off"),  # the rewards and metrics that it had reached, if it was handed back
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    Index("tune_attempts_by_outcome", "outcome", "study_id"),
    Index("tune_attempts_by_study", "study_id"),
    Index("tune_attempts_by_run", "run_id"),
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
    Column("memory_mb", Integer),  # the most that one run can have there
    Column("refusals", JSON, nullable=False),  # why it cannot run a study, by the study's name
)

artifacts = Table(
    "tune_artifacts",
    metadata,
    Column("id", Text, primary_key=True),  # its content's too
    _study_id(),
    Column("run_id", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Index("tune_artifacts_by_study", "study_id", "kind"),
)

files = Table(
    "tune_files",
    metadata,
    _study_id(primary_key=True),
    Column("sha256", Text, primary_key=True),
    # Its place in a content.
    Column("content_id", Text, nullable=False, server_default=""),
    Column("start", BigInteger, nullable=False, server_default="0"),
    Column("size", BigInteger, nullable=False, server_default="0"),
)

# The bytes of an artifact or of a study's files. One with no study is being uploaded, or is an orphan.
contents = Table(
    "tune_contents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("study_id", Integer, ForeignKey("tune_studies.id", ondelete="SET NULL")),
    Column("store", Text),  # as a study's artifact_store
    Column("size", BigInteger, nullable=False),
    Column(
        "digests", LargeBinary
    ),  # the SHA-256 of each MiB, end to end. Null if an earlier release wrote it
    Column("writer", Text),  # the database that wrote it to an outside store. A restored copy is another
    Column("attempt_id", Text),  # which is uploading it
    Column("uploading_at", Double),  # the upload's last sign of life, until it is adopted or given up
    Index("tune_contents_by_study", "study_id"),
)

chunks = Table(
    "tune_chunks",
    metadata,
    Column("content_id", Text, ForeignKey("tune_contents.id", ondelete="CASCADE"), primary_key=True),
    Column("start", BigInteger, primary_key=True, autoincrement=False),
    Column("data", LargeBinary, nullable=False),
)
