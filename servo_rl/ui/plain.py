"""A run as plain lines, for pipes, CI logs and terminals that cannot draw."""

from servo_rl import events
from servo_rl.ui.status import RunStatus
from servo_rl.ui.words import error_words, loop_words, position_words, sensor_words, success_words, trial_words

STATUS_EVERY_S = 5.0
LEVEL_WORDS = {"info": "", "warning": "Warning: ", "fault": "FAULT: "}
ROUTINE = ("", "moving", "resting", "learning", "finished")


def torque_line(status: RunStatus) -> str:
    torque = status.torque
    return f"{torque.headline}: {torque.detail}" if torque.detail else torque.headline


class PlainLines:
    """What matters is said at once. The rest is summed up every few seconds."""

    def __init__(self, status: RunStatus) -> None:
        self._status = status
        self._last_state = ("", "")
        self._last_notice = ""
        self._summed_up_at_s: float | None = None

    def about(self, event: events.Event) -> list[str]:
        """For an event that the status has just taken."""
        match event:
            case events.Started():
                return [f"servo-rl {self._status.title}"]
            case events.Stage():
                return [f"Stage: {event.name}"]
            case events.Trial():
                return [trial_words(event)]
            case events.State():
                return self.about_state()
            case events.Notice() if event.message != self._last_notice:
                self._last_notice = event.message
                return [LEVEL_WORDS[event.level] + event.message]
        return []

    def about_state(self) -> list[str]:
        """Only a change is news, and resting between episodes is not one."""
        status = self._status
        activity = "" if status.activity in ROUTINE or status.activity == "stopped" else status.activity
        state, self._last_state = self._last_state, (torque_line(status), activity)
        if state == self._last_state or not (status.has_armed or activity or state[1]):
            return []
        activity = activity or ("resumed" if state[1] == "paused" else "")
        return [f"{torque_line(status)}, {activity}" if activity else torque_line(status)]

    def summary(self, now_s: float) -> list[str]:
        if self._summed_up_at_s is None:
            self._summed_up_at_s = now_s
        if now_s - self._summed_up_at_s < STATUS_EVERY_S:
            return []
        self._summed_up_at_s = now_s
        return [status_line(self._status)]


def status_line(status: RunStatus) -> str:
    percent = f"{status.progress[-1].fraction:.0%}" if status.progress else ""
    parts = [
        [status.torque.headline, status.activity],
        [status.stage.name if status.stage else "", percent, status.time_left],
    ]
    if status.scores:
        score = status.scores[-1]
        stock = score.errors[1]
        digits = ".2f" if score.mean_miss is None else ".3g"
        error = error_words(score, " deg") + ("" if stock is None else f" (stock {stock:{digits}})")
        parts.append([f"{score.steps:,} steps", success_words(score), error])
    if status.torque.danger == "live":
        parts += _servo_parts(status)
        sensed = motion.sensed if (motion := _servos_motion(status)) else []
        parts.append([f"{each.name} at {position_words(each, ' deg')}" for each in sensed])
        parts += [[f"sensor of {name}", *sensor_words(each)] for name, each in status.sensors.items()]
    return " | ".join(", ".join(filter(None, part)) for part in parts if any(part))


def _servos_motion(status: RunStatus) -> events.Motion | None:
    """An arm stays under torque while a simulated one trains, whose angles must not pass for its own."""
    return status.motion[-1] if status.motion and not status.motion[-1].simulated else None


def _servo_parts(status: RunStatus) -> list[list[str]]:
    parts = []
    if status.is_arm:
        return _arm_parts(status)
    if motion := _servos_motion(status):
        joints = zip(motion.names, motion.angle_deg, motion.goal_deg, strict=True)
        parts.append([f"{name} at {angle:.1f} deg (goal {goal:.1f})" for name, angle, goal in joints])
    for servo in status.servos.values():
        travel = f"travel {servo.travel_today_deg:,.0f} of {servo.travel_budget_deg:,.0f} deg"
        effort = f"effort {abs(servo.effort):.0%}"
        parts.append([f"{servo.name} {servo.temp_c:.0f} C", f"{servo.supply_v:.1f} V", effort, travel])
    return [*parts, loop_words(status.loop)] if status.loop else parts


def _arm_parts(status: RunStatus) -> list[list[str]]:
    """Of each figure, only the joint that is worst."""
    parts = []
    if motion := _servos_motion(status):
        errors = (abs(angle - goal) for angle, goal in zip(motion.angle_deg, motion.goal_deg, strict=True))
        error_deg, name = max(zip(errors, motion.names, strict=True))
        parts.append([f"furthest from its goal: {name}, by {error_deg:.1f} deg"])
    if servos := status.servos.values():
        hottest, busiest = max(servos, key=lambda each: each.temp_c), max(servos, key=lambda each: abs(each.effort))
        furthest = max(servos, key=lambda each: each.travel_today_deg)
        travel = f"{furthest.travel_today_deg:,.0f} of {furthest.travel_budget_deg:,.0f} deg"
        parts += [
            [f"hottest: {hottest.name} {hottest.temp_c:.0f} C", f"{min(each.supply_v for each in servos):.1f} V"],
            [f"most effort: {busiest.name} {abs(busiest.effort):.0%}", f"most travel: {furthest.name} {travel}"],
        ]
    return [*parts, loop_words(status.loop)] if status.loop else parts
