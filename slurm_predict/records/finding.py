"""One line of `spredict doctor`."""

from slurm_predict.records.frozen import frozen


@frozen
class Diagnosis:
    subject: str
    text: str
    remedy: str = ""  # empty if all is well
    serious: bool = True  # False if spredict works without what is missing

    @property
    def state(self) -> str:
        if not self.remedy:
            return "ok"
        return "fault" if self.serious else "note"
