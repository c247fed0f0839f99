"""Known GPUs, models and data sets, by any of their names. Each table is read when first needed."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from slurm_predict.config.facts import DatasetFacts, GpuFacts, ModelFacts
from slurm_predict.config.models import ModelEntry
from slurm_predict.config.names import GpuName, bare_name, parse_gpu, squashed
from slurm_predict.config.tables import Table
from slurm_predict.records.frozen import replace

__all__ = ["Catalog", "DatasetFacts", "GpuFacts", "ModelFacts"]


class Catalog:
    def __init__(
        self,
        site_dir: Path | None = None,
        gpu_names: Mapping[str, str] | None = None,
        user_env: Mapping[str, str] | None = None,
    ) -> None:
        """`gpu_names` maps the site's own words for GPUs to any name that is understood.

        Only with a user's environment are that user's model folders and hub cache looked into.
        """
        self.gpu_names, self._user_env = gpu_names or {}, user_env
        self._site_words = {squashed(word): name for word, name in self.gpu_names.items()}
        self._gpus = Table("gpus.toml", GpuFacts, site_dir)
        self._models = Table("models.toml", ModelEntry, site_dir)
        self._datasets = Table("datasets.toml", DatasetFacts, site_dir)
        self._model_entry = lru_cache(maxsize=256)(self._find_model)

    def gpu(self, name: str) -> GpuFacts | None:
        """If the name fits several cards, as `a100` does, the one with the most memory."""
        return max(self.gpu_variants(name), key=lambda card: card.memory_gb, default=None)

    def gpu_variants(self, name: str) -> tuple[GpuFacts, ...]:
        """Every card that the name may stand for."""
        wanted = self._gpu_name(name)
        cards = [replace(self._gpus.record(card), name=card) for card in self._cards(wanted)]
        return tuple(filter(None, (card.sliced(wanted.mig) if wanted.mig else card for card in cards)))

    def matching_gpus(self, name: str, among: Iterable[str]) -> tuple[str, ...]:
        """Those of `among` that may be the same card, and agree with `name` in the most traits."""
        wanted = self._gpu_name(name)
        ranks = {}
        for other in among:
            found = self._gpu_name(other)
            if not (wanted.model or wanted.mig):
                same = squashed(name) == squashed(other)
            else:
                same = wanted == found or (wanted.may_be(found) and self._may_be_one_card(wanted, found))
            if same:
                shared = sum(bool(a and b) for a, b in zip(wanted.traits, found.traits, strict=True))
                ranks[other] = (wanted == found, shared)
        return tuple(other for other, rank in ranks.items() if rank == max(ranks.values()))

    def workload_key(self, name: str) -> str:
        """The same for every spelling of a model's name."""
        bare = bare_name(name)
        return squashed(self._models.find(bare) or bare)

    def model(
        self,
        name: str,
        *,
        seq_len: int | None = None,
        input_size: int | None = None,
        cwd: str | Path | None = None,
    ) -> ModelFacts | None:
        """By the `config.json` that the name points at, else by the table, else by the hub's cache."""
        entry, origin = self._model_entry(name, None if cwd is None else Path(cwd))
        return entry.facts(seq_len, input_size, origin) if entry else None

    def dataset_key(self, name: str) -> str:
        bare = bare_name(name.rstrip("/").removesuffix("/train"))
        return squashed(self._datasets.find(bare) or bare)

    def dataset(self, name: str) -> DatasetFacts | None:
        found = self._datasets.find(self.dataset_key(name))
        return self._datasets.record(found) if found else None

    def _find_model(self, name: str, cwd: Path | None) -> tuple[ModelEntry | None, str]:
        listed = self._models.find(bare_name(name))
        if name and self._user_env is not None and ("/" in name or not listed):
            from slurm_predict.config import huggingface

            path = huggingface.in_folder(name, cwd)
            path = path or (None if listed else huggingface.in_hub_cache(name, self._user_env))
            if path and (entry := huggingface.read_entry(path)):
                return entry, str(path)
        return (self._models.record(listed), f"{listed} in models.toml") if listed else (None, "")

    def _gpu_name(self, name: str) -> GpuName:
        name = self._site_words.get(squashed(name), name)
        written = parse_gpu(name)
        meant = self._gpu_aliases.get(written._replace(mig="")) or self._gpu_aliases.get(
            GpuName(written.model)
        )
        if meant is None:
            return written
        return GpuName(meant.model, *(a or b for a, b in zip(written[1:], meant[1:], strict=True)))

    @cached_property
    def _gpu_aliases(self) -> dict[GpuName, GpuName]:
        table = self._gpus
        aliases = filter(table.alias, reversed(table.names()))
        return {parse_gpu(name): parse_gpu(table.find(name) or name) for name in aliases}

    def _cards(self, wanted: GpuName) -> list[str]:
        """The entries that it may be, or be a slice of. A site's own hide the shipped ones."""
        whole, table = wanted._replace(mig=""), self._gpus
        likely = (name for name in table.names() if table.is_own(name) or whole.model in name.lower())
        cards = [name for name in likely if not table.alias(name) and whole.may_be(parse_gpu(name))]
        return [name for name in cards if table.is_own(name)] or cards

    def _may_be_one_card(self, one: GpuName, other: GpuName) -> bool:
        """`H100 80GB` and `H100 NVL` state different traits, yet no card has both."""
        both = GpuName(*(a or b for a, b in zip(one, other, strict=True)))
        return (
            both in (one, other) or bool(self._cards(both)) or not (self._cards(one) and self._cards(other))
        )
