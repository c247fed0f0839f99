"""Whether extending a job to its full limit could run it into a reservation."""

from collections.abc import Collection, Iterable

from slurm_predict.records.cluster import Reservation


def crossed(
    reservations: Iterable[Reservation], nodes: Collection[str], now: float, until: float, own: str = ""
) -> Reservation | None:
    """One that begins on any of the nodes before `until`, other than the job's `own`.

    Slurm starts no job on nodes that are reserved already, so only a beginning can be crossed. Where
    either side names no nodes, as in a reservation of licences, they are taken to meet.
    """
    for reservation in reservations:
        begins = (
            reservation.start if reservation.start > now else reservation.end if reservation.repeats else None
        )
        meets = not nodes or not reservation.nodes or any(node in nodes for node in reservation.nodes)
        if begins is not None and begins < until and meets and reservation.name not in own.split(","):
            return reservation
    return None
