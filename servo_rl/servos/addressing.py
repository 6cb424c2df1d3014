"""Which ids and baud rates a model can be given."""

from servo_rl.errors import SetupError
from servo_rl.servos.models import ServoModel
from servo_rl.servos.registers import Reg


def checked_id(model: ServoModel, servo_id: int) -> int:
    lowest, highest = model.registers[Reg.ID].limits or (0, 0)
    if not lowest <= servo_id <= highest:
        raise SetupError(f"The {model.name} cannot have id {servo_id}. Use {lowest} to {highest}.")
    return servo_id


def baud_code(model: ServoModel, baud: int) -> int:
    """The value of its Baud Rate register."""
    lowest, highest = model.registers[Reg.BAUD_RATE].limits or (0, 0)
    codes = {rate: code for code, rate in model.family.baud_codes.items() if lowest <= code <= highest}
    if baud not in codes:
        raise SetupError(f"The {model.name} cannot use {baud} baud. Choose from: {', '.join(map(str, sorted(codes)))}.")
    return codes[baud]
