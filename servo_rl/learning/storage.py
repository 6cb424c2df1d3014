"""The database in which `tune` keeps its trials."""

import time
from pathlib import Path

import optuna
import sqlalchemy
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from servo_rl.errors import SetupError

PRUNER = optuna.pruners.MedianPruner(n_startup_trials=2)
ATTEMPTS = 4  # workers that start together race to create the tables
SQLITE_WAIT_S, CONNECT_WAIT_S = 60, 10


def open_study(url: str, name: str) -> optuna.Study:
    """Join the study of that name, making it first if need be."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    address = _parsed(url)
    waits = {"sqlite": {"timeout": SQLITE_WAIT_S}, "postgresql": {"connect_timeout": CONNECT_WAIT_S}}
    engine = {"connect_args": waits.get(address.get_backend_name(), {}), "pool_pre_ping": True}
    for attempt in range(1, ATTEMPTS + 1):
        try:
            storage = optuna.storages.RDBStorage(address.render_as_string(hide_password=False), engine)
            return optuna.create_study(storage=storage, study_name=name, pruner=PRUNER, load_if_exists=True)
        except ImportError:
            raise SetupError(
                f"The driver for {address.get_backend_name()} is not installed. "
                "For PostgreSQL: pip install 'psycopg[binary]'."
            ) from None
        except (SQLAlchemyError, optuna.exceptions.StorageInternalError, AssertionError) as error:
            reason = reason_of(error)
            time.sleep(0.1 * attempt)
    raise SetupError(
        f"Cannot open the study in {address.set(query={})}: {reason}. Check --storage, and that the database is up."
    )


def file_url(path: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(path.resolve())).render_as_string()


def reason_of(error: BaseException) -> str:
    """The database's own words, without the statement."""
    return str(getattr(error, "orig", None) or error.__cause__ or error).strip().partition("\n")[0]


def _parsed(url: str) -> sqlalchemy.URL:
    try:
        address = sqlalchemy.make_url(url)
    except (ArgumentError, ValueError):
        raise SetupError(
            "--storage is not a database URL. Write it as postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
        ) from None
    if address.get_backend_name() == "sqlite" and address.database in (None, "", ":memory:"):
        raise SetupError("--storage names no file, so nothing would be kept. Write it as sqlite:///FILE.")
    return address.set(drivername="postgresql+psycopg") if address.drivername in ("postgres", "postgresql") else address
