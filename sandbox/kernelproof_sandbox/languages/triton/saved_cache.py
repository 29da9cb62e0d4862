"""Saves and restores the files of Triton's own cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from triton.runtime.cache import FileCacheManager

from ..patching import replace_method
from ..saved_files import SavedFiles

_FOLDER = b"<cache folder>"  # an index holds absolute paths, and each sandbox has another folder
_INDEX_PREFIX = "__grp__"  # Triton writes a kernel's index after all of its other files


class SavedCache(SavedFiles):
    """The saved files, under the keys of Triton's cache."""

    def record(self) -> None:
        """Saves each file that Triton caches from now on."""
        replace_method(FileCacheManager, "put", self._put)

    def restore(self) -> None:
        """Lets Triton find the saved files in its cache."""
        replace_method(FileCacheManager, "__init__", self._open)

    def holds(self, kernel: Any) -> bool:
        """Whether a compiled kernel came from the saved files."""
        keys = {Path(path).parent.name for path in getattr(kernel, "metadata_group", {}).values()}
        names = (name for key in keys for name in self.read(key))
        return any(name.startswith(_INDEX_PREFIX) for name in names)

    def _put(self, put: Callable[..., str], manager: Any, *args: Any, **kwargs: Any) -> str:
        path = Path(put(manager, *args, **kwargs))
        content = path.read_bytes()
        if path.name.startswith(_INDEX_PREFIX):
            content = content.replace(bytes(path.parent), _FOLDER)
        self.save(manager.key, path.name, content)
        return str(path)

    def _open(self, init: Callable[..., None], manager: Any, *args: Any, **kwargs: Any) -> None:
        init(manager, *args, **kwargs)
        folder = Path(manager.cache_dir)
        for name, content in self.read(manager.key).items():
            if name.startswith(_INDEX_PREFIX):
                content = content.replace(_FOLDER, bytes(folder))
            if not manager.has_file(name):
                manager.put(content, name)
