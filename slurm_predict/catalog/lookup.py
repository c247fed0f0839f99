"""Known GPUs, models and data sets, by any of their names. Each table is read when first needed."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from pathlib import Path

from slurm_predict.catalog.entries import DatasetFacts, GpuFacts, ModelEntry, ModelFacts
from slurm_predict.catalog.fact_tables import FactTable
from slurm_predict.catalog.names import GpuName, bare_name, parse_gpu, squashed
from slurm_predict.records.frozen import replace

__all__ = ["Catalog", "DatasetFacts", "GpuFacts", "ModelFacts"]


class Catalog:
    def __init__(
        self,
        site_dir: Path | None = None,
        gpu_names: Mapping[str, str] | None = None,
        user_env: Mapping[str, str] | None = None,
    ) -> None:
        """`gpu_names` maps the site's own words for GPUs to any name that the catalog understands.

        If `user_env` is given, models are also looked for in that user's folders and Hugging Face cache.
        """
        self.gpu_names, self._user_env = gpu_names or {}, user_env
        self._site_words = {squashed(word): name for word, name in self.gpu_names.items()}
        self._gpus = FactTable("gpus.toml", GpuFacts, site_dir)
        self._models = FactTable("models.toml", ModelEntry, site_dir)
        self._datasets = FactTable("datasets.toml", DatasetFacts, site_dir)
        self._model_entry = lru_cache(maxsize=256)(self._find_model)
        self.gpu_variants = lru_cache(maxsize=256)(self._find_variants)  # the service asks for every job

    def gpu(self, name: str) -> GpuFacts | None:
        """Look up a card. If the name fits several, as `a100` does, take the one with the most memory."""
        return max(self.gpu_variants(name), key=lambda card: card.memory_gb, default=None)

    def _find_variants(self, name: str) -> tuple[GpuFacts, ...]:
        """Return every card that the name may stand for."""
        wanted = self._gpu_name(name)
        cards = [replace(self._gpus.record(card), name=card) for card in self._cards(wanted)]
        if not wanted.mig:
            return tuple(cards)
        slices = (card.sliced(wanted.mig) for card in cards)
        return tuple(mig_slice for mig_slice in slices if mig_slice)

    def matching_gpus(self, name: str, among: Iterable[str]) -> tuple[str, ...]:
        """Choose the names in `among` that may mean this card and share the most traits with it."""
        wanted = self._gpu_name(name)
        ranks = {}
        for other in among:
            found = self._gpu_name(other)
            if not (wanted.model or wanted.mig):
                same = squashed(name) == squashed(other)
            else:
                same = wanted == found or (wanted.may_be(found) and self._may_be_one_card(wanted, found))
            if same:
                shared = [pair for pair in zip(wanted.traits, found.traits, strict=True) if all(pair)]
                ranks[other] = (wanted == found, len(shared))
        return tuple(other for other, rank in ranks.items() if rank == max(ranks.values()))

    def workload_key(self, name: str) -> str:
        """Return a key that is the same for every spelling of a model's name."""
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
        """Look for a model at the path that `name` gives, then in the table, then in the hub's cache."""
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
            from slurm_predict.catalog import huggingface

            path = huggingface.in_folder(name, cwd)
            if not path and not listed:
                path = huggingface.in_hub_cache(name, self._user_env)
            if path and (entry := huggingface.read_entry(path)):
                return entry, str(path)
        if not listed:
            return None, ""
        return self._models.record(listed), f"{listed} in models.toml"

    def _gpu_name(self, name: str) -> GpuName:
        """Parse a name, after translating the site's own words and the table's aliases."""
        written = parse_gpu(self._site_words.get(squashed(name), name))
        aliases = self._gpu_aliases
        meant = aliases.get(written._replace(mig="")) or aliases.get(GpuName(written.model))
        if meant is None:
            return written
        return written.filled_from(meant)._replace(model=meant.model)

    @cached_property
    def _gpu_aliases(self) -> dict[GpuName, GpuName]:
        table = self._gpus
        aliases = filter(table.alias, reversed(table.names()))
        return {parse_gpu(name): parse_gpu(table.find(name) or name) for name in aliases}

    def _cards(self, wanted: GpuName) -> list[str]:
        """List the cards that the name may mean or be a slice of. A site's own hide shipped ones."""
        whole, table = wanted._replace(mig=""), self._gpus
        likely = (name for name in table.names() if table.is_own(name) or whole.model in name.lower())
        cards = [name for name in likely if not table.alias(name) and whole.may_be(parse_gpu(name))]
        return [name for name in cards if table.is_own(name)] or cards

    def _may_be_one_card(self, one: GpuName, other: GpuName) -> bool:
        """Tell whether some card has the traits of both names. None is `H100 80GB` and `H100 NVL`."""
        both = one.filled_from(other)
        if both in (one, other) or self._cards(both):
            return True
        # The table can rule it out only if it knows both names.
        return not (self._cards(one) and self._cards(other))
