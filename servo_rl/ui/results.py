"""The tables that commands end with."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from servo_rl.backend import BACKENDS, DRIVER_BACKENDS
from servo_rl.ui.words import printable

PLACES = {"twin": "twin", "camera": "simulator, camera goals", **{name: kind.place for name, kind in BACKENDS.items()}}
SIMULATED = "simulated"
TRANSFER_FAILURES = {
    "failed in simulation": "it failed in simulation.",
    "rounds": "refitting did not close the gap.",
}


def say(*parts: object) -> None:
    """Print, with users' names and paths left as text."""
    console = Console(markup=False, highlight=False, emoji=False)
    for part in parts:
        if isinstance(part, str):
            console.print(printable(part), soft_wrap=True)
        else:
            console.print(part)


def comparison_table(title: str, evaluations: Mapping[str, Mapping[str, Any]]) -> Table:
    """`evaluations` holds a `Comparison.summary` for each place. Intervals are at 95%."""
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.caption = _legend(evaluations)
    table.caption_justify = "left"
    table.add_column("On", ratio=1)
    table.add_column("", no_wrap=True)
    policies = [summary["policy"] for summary in evaluations.values()]
    error = "Miss" if any(each["own_miss"] for each in policies) else "Error, deg"
    if all(each.get("tip_error_mm") is not None for each in policies):
        error = "Tip, mm"
        table.caption += " The tip's error is a median, and by the encoders."
    returns = ["Return"] if any(each["own_reward"] for each in policies) else []
    wide = bool(returns) or error == "Miss"  # and must be tighter, or 80 columns would cut its text
    if wide:
        table.padding = 0
    for heading in ("Runs", "Success", error, *returns, "Travel", "Rev.", "Shield"):
        table.add_column(heading, justify="right", no_wrap=not (wide and heading == "Success"))
    for place, summary in evaluations.items():
        table.add_row(PLACES[place], "policy", *_cells(summary["policy"]))
        table.add_row(SIMULATED if only_rival_simulated(summary) else "", "stock", *_cells(summary["stock"]))
        if tuned := summary.get("tuned"):
            table.add_row(SIMULATED if only_rival_simulated(summary, "tuned") else "", "tuned", *_cells(tuned))
    return table


def _legend(evaluations: Mapping[str, Mapping[str, Any]]) -> str:
    tuned = next((summary["tuned"] for summary in evaluations.values() if summary.get("tuned")), None)
    rival = "energy pumping with LQR" if tuned and tuned.get("law") else "that with better gains"
    sentences = [
        "Stock is the servo's own controller" + (f", and tuned is {rival}." if tuned else "."),
        "The twin is the simulator of this servo, given the same goals as the servo." * ("twin" in evaluations),
        "Intervals are at 95%. Travel in degrees, reversals and steps that the shield limited are for one episode.",
    ]
    return " ".join(filter(None, sentences))


def only_rival_simulated(summary: Mapping[str, Any], rival: str = "stock") -> bool:
    return bool(summary[rival].get("simulated") and not summary["policy"].get("simulated"))


def error_texts(figures: Mapping[str, Any], degrees: str = "°") -> list[str]:
    """The mean error, or the miss that a user's task defines, and then its margin if it has one."""
    if figures.get("tip_error_mm") is not None:
        return [f"{figures['tip_error_mm']:.1f}" + " mm" * bool(degrees)]
    forms = ("{:.3g}", "{:.2g}") if figures.get("own_miss") else ("{:.2f}" + degrees, "{:.2f}")
    return [form.format(value) for form, value in zip(forms, _error(figures), strict=True) if value is not None]


def _error(figures: Mapping[str, Any]) -> tuple[float, float | None]:
    if figures.get("own_miss") or figures.get("tip_error_mm") is not None:
        return figures["mean_miss"], figures["miss_margin"]
    return figures["mean_error_deg"], figures["error_margin_deg"]


def _cells(figures: Mapping[str, Any]) -> list[str]:
    low, high = figures["success_interval"]
    return [
        str(figures["episodes"]),
        f"{figures['success_rate']:.0%} ({100 * low:.0f}-{100 * high:.0f})",
        " +-".join(error_texts(figures, degrees="")),
        *([f"{figures['mean_return']:.4g}"] if figures["own_reward"] else []),
        f"{figures['travel_deg']:.0f}",
        f"{figures['reversals']:.1f}",
        f"{figures['interventions']:.1f}",
    ]


def verdict(summary: Mapping[str, Any]) -> str:
    """How the policy compares with the stock controller, and with tuned gains."""
    return " ".join([_against_stock(summary), *([_against_tuned(summary)] if summary.get("tuned") else [])])


def gains_text(tuned: Mapping[str, Any]) -> str:
    texts = {name: f"P {each['p']}, I {each['i']}, D {each['d']}" for name, each in tuned["gains"].items()}
    return "; ".join(f"{name}: {text}" if len(texts) > 1 else text for name, text in texts.items())


def _as_good(rival: Mapping[str, Any], policy: Mapping[str, Any]) -> bool:
    (error, margin), (rival_error, rival_margin) = _error(policy), _error(rival)
    clearly_closer = error + (margin or 0.0) + (rival_margin or 0.0) < rival_error
    return bool(rival["success_rate"] >= policy["success_rate"] and not clearly_closer)


def _against_tuned(summary: Mapping[str, Any]) -> str:
    policy, tuned = summary["policy"], summary["tuned"]
    if tuned.get("law"):
        ours, theirs = (
            f"{each['success_rate']:.0%} with {each['reversals']:.1f} reversals" for each in (policy, tuned)
        )
        where = f" ({SIMULATED})" * only_rival_simulated(summary, "tuned")
        return f"The policy succeeds in {ours} an episode, and tuned energy pumping with LQR{where} in {theirs}."
    by_return, gains = policy["own_reward"], gains_text(tuned)
    gains += f"; {SIMULATED}" * only_rival_simulated(summary, "tuned")
    if tuned["mean_return"] >= policy["mean_return"] if by_return else _as_good(tuned, policy):
        return f"Tuned gains ({gains}) are as good as this policy here."
    figure = f"a return of {tuned['mean_return']:.4g}" if by_return else error_texts(tuned, " degrees")[0]
    return f"Tuned gains ({gains}) give {figure}."


def _against_stock(summary: Mapping[str, Any]) -> str:
    policy, stock = summary["policy"], summary["stock"]
    where = f" ({SIMULATED})" if only_rival_simulated(summary) else ""
    if policy.get("own_reward"):  # its author is after more than a small error
        what, ours, theirs = "Mean return", f"{policy['mean_return']:.4g}", f"{stock['mean_return']:.4g}"
    else:
        if _as_good(stock, policy):
            return f"The servo's own controller{where} is as good as this policy here."
        what = "Mean miss" if policy.get("own_miss") else "Mean error"
        what = what if policy.get("tip_error_mm") is None else "Median error of the tip, by the encoders"
        ours, theirs = error_texts(policy, " degrees")[0], error_texts(stock, "")[0]
    return f"{what}: {ours} with the policy, {theirs} with the servo's own controller{where}."


def transfer_summary(task: str, outcome: Mapping[str, Any]) -> list[object]:
    engine = outcome["confirmed_in"]
    evaluations = {place: each for place, each in outcome["evaluations"].items() if place != engine}
    parts: list[object] = [comparison_table(printable(task), evaluations)]
    if engine:
        parts.append(f"{PLACES[engine]} gives the same result as the simulator.")
    parts += [verdict(evaluations[place]) for place in DRIVER_BACKENDS if place in evaluations]
    if "fast" in evaluations and not evaluations.keys() & DRIVER_BACKENDS:
        parts.append(f"In simulation: {verdict(evaluations['fast'])}")
    parts += [
        f"Wear on {name}: {wear['torque_s']:.0f} s under torque, {wear['travel_deg']:,.0f} degrees of travel, "
        f"{wear['reversals']:,} reversals."
        for name, wear in outcome["wear"].items()
    ]
    parts += [f"Skipped {what}: it is not installed." for what in outcome["skipped"]]
    ending = (
        "Solved." if outcome["solved"] else f"Not solved: {TRANSFER_FAILURES[outcome['stopped']]} {outcome['advice']}"
    )
    return [*parts, f"{ending} Policy: {outcome['policy']}"]
