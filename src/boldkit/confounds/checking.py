"""The confounds that a user names, checked against the samples before any training."""

from collections.abc import Sequence
from dataclasses import replace

from boldkit.confounds.adjustment import Confounds
from boldkit.confounds.design import check_confound, measured_columns, named_columns
from boldkit.errors import InputError, warn
from boldkit.sampling import Samples


def checked_confounds(
    samples: Samples, adjust: Sequence[str] | str | None, harmonize: str | None
) -> tuple[Samples, Confounds]:
    """The columns by their keys, and the samples that have a value in each."""
    named = [("--adjust", name) for name in named_columns(adjust)]
    if len(sites := named_columns(harmonize)) > 1:
        raise InputError(
            f"--harmonize takes one column, and is given {len(sites)}. Give the others to --adjust."
        )
    columns = {}
    for flag, name in [*named, *(("--harmonize", name) for name in sites)]:
        column = samples.study.column(name)
        columns[column] = flag
        if column == samples.target:
            raise InputError(
                f"{flag} names {samples.study.heading(column)}, which is the target. Leave it out."
            )
        if flag == "--harmonize" or not measured_columns(samples.study, [column]):
            samples = replace(samples, study=samples.study.in_one_spelling(column))
        check_confound(samples.study, column, samples.targets, flag, flag == "--harmonize")
        before, samples = len(samples.y), samples.with_value_of(column)
        if lost := before - len(samples.y):
            warn(
                f"Left out {lost} of {before} samples, for which {samples.study.heading(column)} is missing."
            )
    covariates = tuple(column for column, flag in columns.items() if flag == "--adjust")
    return samples, Confounds(
        covariates, next((candidate for candidate in columns if candidate not in covariates), None)
    )
