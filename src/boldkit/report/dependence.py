"""What a report says of how its samples depend on one another, and on the model's training."""

from collections.abc import Mapping
from typing import Any

from boldkit.report.findings import Findings
from boldkit.report.wording import listed


def seen_cautions(subject: str, seen: Mapping[str, Any]) -> list[str]:
    """`subject` is a model that was trained before."""
    met = [f"{seen['seen_people']} of the test people or their relatives"] * bool(seen["seen_people"])
    met += ["the same moments of this stimulus"] * seen["seen_moments"]
    cautions = []
    if met:
        cautions.append(
            f"Caution: {subject} was trained on {listed(met)} (--allow-seen). Its scores may be too high."
        )
    if seen["seen_unchecked"]:
        cautions.append(
            f"boldkit could not check whether {subject} was trained on these people or their relatives. "
            "An export holds no IDs, and an older bundle knows them only within one folder. "
            "The scans themselves were checked."
        )
    return cautions


def scope_sentences(findings: Findings, model: str, held_out: bool = True) -> list[str]:
    """What the model's score is about, where that is not simply new people."""
    sentences, stimulus = [], findings["stimulus"]
    if stimulus and stimulus["named_by_target"]:
        sentences.append(
            f"Each {findings.target} occurs once in the stimulus, so the task is to recognise the moment. "
            "The score is about this stimulus, and says nothing of another."
        )
    elif stimulus and held_out and findings["crossed"]:
        who = "Runs" if findings["people_split"] or findings["within"] else "People"
        how = "wholly" if stimulus["share"] > 0.95 else "partly"
        what = (
            f"the {findings.target} of each {stimulus['column']}"
            if stimulus["column"]
            else f"the time course of {findings.target}"
        )
        sentences.append(
            f"{who} {how} share {what}, so every model was also tested on parts of the stimulus that it "
            "was not trained on."
        )
    if held_out and findings["within_people"]:
        sentences.append(
            "The test people were also trained on, so the score compares each person's own samples."
        )
    if columns := list(map(findings.heading, findings["models"][model]["matched_on"] or ())):
        sentences.append(f"The score compares only {findings['scored']} of like {listed(columns)}.")
    return sentences


def resampled(findings: Findings, by: str = "") -> str:
    stimulus, groups = findings["stimulus"], f"the {findings['n_groups']} groups{by}"
    is_crossed = stimulus and not stimulus["named_by_target"]
    return f"both {groups} and the {stimulus['n_segments']} parts of the stimulus" if is_crossed else groups


def held_apart(findings: Findings) -> str:
    """For the methods: what folds kept from training besides the test groups."""
    sentences, stimulus = [], findings["stimulus"]
    if findings["within"]:
        sentences += [
            "Where a person's runs repeated the target's course, its parts were held out too."
        ] * findings["crossed"]
    elif stimulus and not stimulus["named_by_target"]:
        sentences.append(
            f"As groups shared {min(stimulus['share'], 1):.0%} of the target's variation over the "
            "stimulus, each fold was crossed with folds of its parts, and training had neither a test "
            "sample's group nor its part of the stimulus."
        )
    if findings["splits_runs"]:
        sentences.append(
            "Blocks of successive events stayed whole, and events whose responses overlapped a test event's "
            "were kept out of training."
        )
    return " ".join(sentences)
