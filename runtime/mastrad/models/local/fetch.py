"""Finds the GGUF file for `local/<source>`, downloading it the first time."""

import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mastrad.core.errors import MastradError, describe
from mastrad.models.local import unavailable

GRANITE = "ibm-granite/granite-4.0-350m"
_GRANITE_FILES = ["*.json", "*.jinja", "*.safetensors"]
PREFERRED = ("q4_k_m", "q8_0", "")


def fetch(source: str) -> Path:
    """Finds or downloads `source`: a .gguf file, `owner/repo`, or `owner/repo:quantisation`."""
    if source.lower().endswith(".gguf"):
        if not (path := Path(source).expanduser().absolute()).is_file():
            raise unavailable(f"there is no file {path}. Check the model's name.")
        return path
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mastrad" / "models"
    cache.mkdir(parents=True, exist_ok=True)
    target = cache / f"{quote(source, safe='')}.gguf"
    if not target.exists():
        import filelock

        with filelock.FileLock(f"{target}.lock"):
            if not target.exists():
                _download(source, target)
    return target


def import_hub() -> Any:
    import huggingface_hub as hub
    from huggingface_hub import constants

    # Its HTTP client overflows on a timeout of over 24 days, which is how some say "none".
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86400)
    return hub


def _download(source: str, target: Path) -> None:
    hub = import_hub()
    print(f"Downloading {source}, once, into {target.parent}", file=sys.stderr)
    repo, _, quantisation = source.partition(":")
    partial = target.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    try:
        if source == GRANITE:
            folder = hub.snapshot_download(repo, allow_patterns=_GRANITE_FILES)
        else:
            file = choose_file(repo, hub.list_repo_files(repo), quantisation)
            partial.symlink_to(hub.hf_hub_download(repo, file))
    except MastradError:
        raise
    except Exception as error:  # the hub's, its HTTP client's or the disk's
        cause = f"cannot download {repo} from huggingface.co ({describe(error).splitlines()[0]})."
        fix = "Check the name and the network, or name a .gguf file."
        raise unavailable(f"{cause} {fix}") from None
    if source == GRANITE:
        from mastrad.models.local.granite import convert

        convert(Path(folder), partial)
    partial.replace(target)


def choose_file(repo: str, files: list[str], quantisation: str) -> str:
    ggufs = sorted(name for name in files if name.lower().endswith(".gguf"))
    whole = [name for name in ggufs if "mmproj" not in name and "-of-" not in name]
    for wanted in [quantisation.lower()] if quantisation else PREFERRED:
        for name in whole:
            if wanted in name.lower():
                return name
    has = f"It has: {', '.join(whole)}." if whole else "Name a repository of GGUF files."
    raise unavailable(f"{repo} has no {quantisation or 'single-file'} GGUF. {has}")
