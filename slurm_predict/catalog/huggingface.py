"""Describes an unlisted transformer from its `config.json`, in a folder or in the hub's local cache."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from slurm_predict.catalog.entries import ModelEntry
from slurm_predict.errors import InputError
from slurm_predict.records.codec import decode
from slurm_predict.resources import shipped_table, shipped_words
from slurm_predict.textfiles import read_text

MOST_CONFIG_BYTES = 4 << 20

_PROJECTIONS = ("word_embed_proj_dim", "embedding_size")  # may differ from the layers' width


def in_folder(name: str, cwd: Path | None) -> Path | None:
    """Find the configuration file if `name` is a path to it or its folder. Letter case may differ."""
    path = Path(name)
    if cwd is None and not path.is_absolute():
        return None
    found = _walk(cwd or Path(), path.parts)
    if found and found.suffix != ".json":
        found /= "config.json"
    return found if found and os.path.isfile(found) else None


def in_hub_cache(name: str, env: Mapping[str, str]) -> Path | None:
    cache_home = env.get("XDG_CACHE_HOME") or Path(env.get("HOME") or "/", ".cache")
    hf_home = env.get("HF_HOME") or Path(cache_home, "huggingface")
    hub = env.get("HF_HUB_CACHE") or Path(hf_home, "hub")
    repository = _walk(Path(hub), (f"models--{name.replace('/', '--')}",))
    if repository is None:
        return None
    try:
        snapshots = sorted((repository / "snapshots").glob("*/config.json"))
        main = repository / "refs" / "main"
        current = read_text(main, 1024).strip() if main.is_file() else None
    except (OSError, InputError):
        return None
    present = [path for path in snapshots if os.path.isfile(path)]
    return max(present, key=lambda path: path.parent.name == current, default=None)


def _walk(folder: Path, parts: tuple[str, ...]) -> Path | None:
    """Follow a path from a folder, ignoring letter case where the exact name is not there."""
    for part in parts:
        if os.path.exists(folder / part):
            folder /= part
            continue
        try:
            spellings = [name for name in os.listdir(folder) if name.lower() == part.lower()]
        except (OSError, ValueError):
            return None
        if len(spellings) != 1:
            return None
        folder /= spellings[0]
    return folder


def read_entry(path: Path) -> ModelEntry | None:
    """Read a configuration file. Returns None unless it describes a transformer of a known type."""
    try:
        return entry_for(json.loads(read_text(path, MOST_CONFIG_BYTES)))
    except (InputError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None


def entry_for(config: dict[str, Any]) -> ModelEntry | None:
    families = shipped_table("huggingface.toml")["families"].items()
    family = next((fixed for types, fixed in families if config["model_type"] in types.split()), None)
    if family is None:
        return None
    shape = dict(family)
    for field, keys in shipped_words("huggingface.toml", "keys").items():
        if stated := [config[key] for key in keys if config.get(key) is not None]:
            shape[field] = stated[0]
    hidden = shape["hidden"]
    if type(hidden) is not int or any(config.get(key) not in (None, hidden) for key in _PROJECTIONS):
        return None
    if not shape.get("gated"):
        shape.setdefault("ffn", round(float(config.get("expansion_ratio") or 4) * hidden))
    if shape.get("positions"):
        shape["positions"] = config.get("n_positions") or config.get("max_position_embeddings")
    if config.get("new_decoder_architecture"):
        shape["kv_heads"] = config.get("num_kv_heads")
    elif config.get("multi_query"):
        shape["kv_heads"] = 1
    if str(config.get("feed_forward_proj")).startswith("gated"):
        shape["gated"] = True
    return decode(ModelEntry, {"shape": shape, "input_size": config.get("image_size")})
