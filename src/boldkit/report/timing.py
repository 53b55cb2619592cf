"""What a report says of the delay that the folds chose for the response to events."""

from boldkit.report.findings import Findings
from boldkit.report.wording import listed


def timing_sentence(findings: Findings) -> str:
    """Of the leading model. Empty where there was no choice."""
    leading = [findings["models"][name]["settings"] for name in findings.ranked(control=False)[:1]]
    chosen = [timing for settings in leading for timing in settings.get("timing", ())]
    peaks = sorted(float(timing.split()[-2]) for timing in chosen if "peak" in timing)
    span = " to ".join(dict.fromkeys(f"{peak:g}" for peak in peaks[:1] + peaks[-1:]))
    choices = [f"a response that peaks {span} s after an event"] * bool(peaks)
    choices += ["no delay, as suits series that were already shifted"] * (len(peaks) < len(chosen))
    return f"The training sets chose {listed(choices, 'or')}." if choices else ""
