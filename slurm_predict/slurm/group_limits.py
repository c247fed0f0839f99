"""The minutes that a QOS or an account shares among its jobs, from `scontrol -o show assoc_mgr`."""

import re
from collections.abc import Mapping

from slurm_predict.records.cluster import Allowance, Association
from slurm_predict.records.frozen import replace
from slurm_predict.slurm.descriptions import records

_WHILE_RUNNING = ("GrpTRESRunMins", "MaxTRESRunMinsPU", "MaxTRESRunMinsPA")
_BUDGETS = ("GrpTRESMins", "GrpWall")


class GroupLimits:
    """`enforces_budgets` is Slurm's `safe`; without it, a budget keeps no limit from starting."""

    def __init__(self, text: str, *, enforces_budgets: bool) -> None:
        self._rules = _WHILE_RUNNING + _BUDGETS if enforces_budgets else _WHILE_RUNNING
        self._qos = {_name(fields["QOS"]): fields for fields in records(text, "QOS")}
        self._associations = {
            (fields["Account"], _name(fields["UserName"]), fields["Partition"]): fields
            for fields in records(text, "ClusterName")
        }

    def added_to(self, allowance: Allowance, user: str) -> Allowance:
        qos = [replace(q, group_minutes=self._minutes(self._qos.get(q.name, {}))) for q in allowance.qos]
        associations = [replace(a, group_minutes=self._inherited(a, user)) for a in allowance.associations]
        return replace(allowance, associations=tuple(associations), qos=tuple(qos))

    def _inherited(self, association: Association, user: str) -> dict[str, int]:
        """The least that the user's own association or any account above it allows."""
        least = self._minutes(
            self._associations.get((association.account, user, association.partition or ""), {})
        )
        account = association.account
        while fields := self._associations.get((account, "", "")):
            for key, minutes in self._minutes(fields).items():
                least[key] = min(minutes, least.get(key, minutes))
            account = _name(fields["ParentAccount"])
        return least

    def _minutes(self, fields: Mapping[str, str]) -> dict[str, int]:
        """Slurm prints a limit with its use, as `cpu=600(45)`. Only a budget's use is gone for good."""
        found = {}
        for rule in self._rules:
            for tres, limit, used in re.findall(r"(?:^|,)(?:([^,=]+)=)?(\d+)\((\d+)", fields.get(rule, "")):
                left = int(limit) - int(used) if rule in _BUDGETS else int(limit)
                if left > 0:  # otherwise no job starts, whatever its limit
                    found[f"{rule} {tres or 'time'}"] = left
        return found


def _name(text: str) -> str:
    """Take the id off `lab(4)`."""
    return text.partition("(")[0]
