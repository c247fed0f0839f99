"""One line of `spredict doctor`."""

from slurm_predict.records.frozen import frozen


@frozen
class Finding:
    subject: str
    text: str
    remedy: str = ""  # empty if all is well
    serious: bool = True  # False for a lack that spredict works without

    @property
    def state(self) -> str:
        return "ok" if not self.remedy else "fault" if self.serious else "note"
