"""Whether extending a job to its full limit could run it into a reservation."""

from collections.abc import Collection, Iterable

from slurm_predict.records.cluster import Reservation


def crossed(
    reservations: Iterable[Reservation], nodes: Collection[str], now: float, until: float, own: str = ""
) -> Reservation | None:
    """Find a reservation, other than the job's `own`, that begins on any of the nodes before `until`.

    Only beginnings matter, since Slurm starts no job on nodes that are reserved already. If the job or
    the reservation names no nodes, as a reservation of licences does not, they are taken to overlap.
    """
    for reservation in reservations:
        if reservation.start > now:
            begins = reservation.start
        elif reservation.repeats:
            begins = reservation.end  # the earliest that its next occurrence can begin
        else:
            continue
        overlaps = not nodes or not reservation.nodes or any(node in nodes for node in reservation.nodes)
        if begins < until and overlaps and reservation.name not in own.split(","):
            return reservation
    return None
