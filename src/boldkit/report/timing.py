"""What a report says of the delay that the folds chose for the response to events."""

from boldkit.report.findings import Findings
from boldkit.report.wording import listed


def timing_sentence(findings: Findings) -> str:
    """Of the leading model. Empty where there was no choice."""
    leading = [findings["models"][name]["settings"] for name in findings.ranked(control=False)[:1]]
    chosen = leading[0] if leading and findings["scored"] == "events" else {}
    peaks = sorted(float(peak) for peak in chosen.get("response_peak", ()) if peak != "n/a")
    span = " to ".join(dict.fromkeys(f"{peak:g}" for peak in peaks[:1] + peaks[-1:]))
    choices = [f"a response that peaks {span} s after an event"] * bool(peaks)
    choices += ["no delay, as suits series that were already shifted"] * ("lag" in chosen)
    return f"The training sets chose {listed(choices, 'or')}." if choices else ""
