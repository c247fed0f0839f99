"""The estimate as it is appended to a job's Comment."""

import os
import re

from slurm_predict.records.estimate import Estimate

MOST_COMMENT_BYTES = 1024  # a longer Comment makes Slurm refuse the job
_JSON_OPENERS = ("{", "[", '"')
_EARLIER = re.compile(r"(?:^| )spredict:v=\S*")


def annotation(estimate: Estimate) -> str | None:
    if estimate.runtime_s is None:
        return None
    text = f"spredict:v=1,source={estimate.source},runtime_s={estimate.runtime_s.value:.0f}"
    if estimate.energy_j is not None:
        text += f",energy_j={estimate.energy_j.value:.0f},energy_scope={estimate.energy_scope}"
    if estimate.lower_bound:
        text += ",bound=lower"
    return text


def appended(comment: str | None, text: str | None) -> str | None:
    """The user's comment with `text` in place of any earlier annotation; None if it must stay as it is."""
    if text is None or (comment or "").lstrip().startswith(_JSON_OPENERS):  # a tool of the site may parse it
        return None
    own = _EARLIER.sub("", comment or "")
    joined = f"{own} {text}" if own else text
    return joined if len(os.fsencode(joined)) <= MOST_COMMENT_BYTES else None
