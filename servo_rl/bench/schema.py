"""The keys of a bench file, in the user's units, with their defaults and valid ranges."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator
from pydantic_core import PydanticCustomError

from servo_rl.mechanism import MOST_JOINTS
from servo_rl.mechanism.description import Up
from servo_rl.mechanism.passive import LATEST_SENSOR_S

FORMAT_VERSION = 1
FARTHEST_TABLE_M = 4.0
MOST_COLUMNS = 64

PathText = Annotated[str, Field(max_length=4096)]
Angle = Annotated[float, Field(ge=-720, le=720)]
SpeedLimit = Annotated[float, Field(ge=5, le=3000)]
EffortLimit = Annotated[float, Field(ge=0.01, le=1)]
TemperatureLimit = Annotated[float, Field(ge=25)]


class Table(BaseModel):
    """A table of a bench file, which refuses keys that it does not know."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, strict=True)


class LoadTable(Table):
    """`[servo.load]`."""

    mass_kg: float = Field(default=0.0, ge=0, le=20)
    length_m: float = Field(default=0.0, ge=0, le=2)
    arm_mass_kg: float = Field(default=0.0, ge=0, le=20)
    vertical: bool = False
    hangs_at_deg: float = Field(default=0.0, ge=-180, le=180)
    supported: bool = False


class GainsTable(Table):
    """A servo's `gains`."""

    p: int | None = Field(default=None, ge=1)
    i: int | None = Field(default=None, ge=0)
    d: int | None = Field(default=None, ge=0)


class ServoTable(Table):
    """`[[servo]]`."""

    name: str | None = Field(default=None, min_length=1, max_length=100)
    joint: str | None = Field(default=None, min_length=1, max_length=100)
    id: int = Field(default=1, ge=0, le=253)
    model: str = Field(max_length=100)
    zero: int | None = Field(default=None, ge=0)
    homing_offset: int | None = Field(default=None, ge=-(2**20), le=2**20)
    direction: Literal[1, -1] = 1
    range_deg: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    stops_deg: Annotated[list[Angle], Field(min_length=2, max_length=2)] | None = None
    continuous: bool = False
    rest_deg: Angle | None = None
    hold: bool | None = None
    supply_v: float | None = Field(default=None, gt=0)
    max_speed_deg_s: SpeedLimit | None = None
    max_effort: EffortLimit | None = None
    max_temp_c: TemperatureLimit | None = None
    link_m: float | None = Field(default=None, gt=0, le=2)
    twin: PathText | None = None
    load: LoadTable = LoadTable()
    gains: GainsTable = GainsTable()


class SensorTable(Table):
    """`[[sensor]]`."""

    joint: str = Field(min_length=1, max_length=100)
    port: PathText | None = None
    baud: int = Field(default=115_200, gt=0, le=100_000_000)
    column: int = Field(default=1, ge=1, le=MOST_COLUMNS)
    zero: float = Field(default=0.0, ge=-1e12, le=1e12)
    scale: float = Field(default=1.0, ge=-1e6, le=1e6)
    rate_hz: float | None = Field(default=None, ge=5, le=20_000)
    delay_s: float | None = Field(default=None, ge=0, le=LATEST_SENSOR_S)
    noise: float | None = Field(default=None, ge=0, le=30)
    inertia_ratio: float = Field(default=1.0, ge=1, le=10)


class LimitsTable(Table):
    """`[limits]`."""

    max_speed_deg_s: SpeedLimit = 180.0
    max_effort: EffortLimit = 0.5
    max_temp_c: TemperatureLimit = 60.0


class WorkspaceTable(Table):
    """`[workspace]`."""

    table_m: float | bool | None = None
    touched: bool = False

    @field_validator("table_m", mode="plain")
    @classmethod
    def _height_or_false(cls, value: object) -> object:
        if value is False or (isinstance(value, int | float) and value is not True and abs(value) <= FARTHEST_TABLE_M):
            return value
        raise PydanticCustomError("table", f"it should be a height within {FARTHEST_TABLE_M:g} m, or false for none")


class BudgetTable(Table):
    """`[budget]`."""

    travel_deg: float = Field(default=200_000.0, gt=0)
    reversals: int = Field(default=20_000, gt=0)
    torque_s: float = Field(default=4 * 3600.0, gt=0)
    stalled_s: float = Field(default=120.0, gt=0)


class BenchTable(Table):
    """The top level of the file."""

    format_version: int = FORMAT_VERSION
    port: PathText | None = None
    baud: int | None = Field(default=None, gt=0)
    rate_hz: float = Field(default=25.0, ge=20, le=500)  # slower, and the shield could not brake in time
    supply_v: float | None = Field(default=None, gt=0)
    robot: str | None = Field(default=None, min_length=1, max_length=100)
    urdf: PathText | None = None
    up: Up | None = None
    tip: str | None = Field(default=None, min_length=1, max_length=100)
    twin: PathText | None = None
    servo: list[ServoTable] = Field(min_length=1, max_length=MOST_JOINTS)
    sensor: list[SensorTable] = Field(default=[], max_length=MOST_JOINTS)
    workspace: WorkspaceTable = WorkspaceTable()
    limits: LimitsTable = LimitsTable()
    budget: BudgetTable = BudgetTable()
