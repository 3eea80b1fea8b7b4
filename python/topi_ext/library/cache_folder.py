"""Where compiled kernels and models are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    return Path(os.environ.get("TOPI_EXT_CACHE") or platformdirs.user_cache_dir("topi-ext"))
