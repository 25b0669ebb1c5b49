"""Finding a model's files: in a folder, in the Hugging Face cache, or on the hub."""

import json
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any


class ModelFiles(ABC):
    may_download = False

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name = name
        self.revision = revision  # of a model from the hub

    def _pin_revision(self) -> None:
        """Turn a branch or tag into its commit, which is the name of its folder in the cache."""
        self.revision = self.need("config.json").parent.name

    @abstractmethod
    def find(self, file: str) -> Path | None:
        """Where a file of the model is on this machine, or None if there is no such file."""

    def need(self, file: str) -> Path:
        if (path := self.find(file)) is None:
            raise FileNotFoundError(f"it has no {file}")
        return path

    def settings(self, file: str) -> Any:
        """The contents of a JSON file. If the model has none, an empty dict."""
        path = self.find(file)
        try:
            return json.loads(path.read_bytes()) if path else {}
        except ValueError as error:
            raise ValueError(f"its {file} is not JSON: {error}") from error


class FolderFiles(ModelFiles):
    def find(self, file: str) -> Path | None:
        return path if (path := Path(self.name, file)).is_file() else None


def _hub() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read as the library is imported
    import huggingface_hub

    return huggingface_hub


class CachedFiles(ModelFiles):
    """What earlier downloads left. It makes no request."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name, revision)
        self._pin_revision()

    def _look_up(self, file: str) -> Any:
        """Its path, a mark if the hub has no such file, or None if the hub was never asked."""
        return _hub().try_to_load_from_cache(self.name, file, revision=self.revision)

    def find(self, file: str) -> Path | None:
        return Path(found) if isinstance(found := self._look_up(file), str) else None

    def settings(self, file: str) -> Any:
        if self._look_up(file) is None:  # defaults in its place could encode wrongly
            raise FileNotFoundError(f"it has no {file}")
        return super().settings(file)


class HubFiles(ModelFiles):
    """Downloads each file into the cache when it is first asked for."""

    may_download = True

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name, revision)
        hub = _hub()
        url = hub.hf_hub_url(name, "config.json", revision=revision)
        try:  # one try, where a download would go on trying for a minute
            hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        except hub.errors.HfHubHTTPError as error:
            wanted = f"revision {revision!r} of such a model" if revision else "such model"
            status = error.response.status_code
            if status in (401, 403, 404):
                raise FileNotFoundError(
                    f"there is no such folder, and the hub has no {wanted} that you may read "
                    f"(HTTP {status})"
                ) from error
            raise ConnectionError(f"the hub fails with HTTP {status}") from error
        except Exception as error:  # the library's HTTP client has its own types
            raise ConnectionError(f"the hub cannot be reached ({error})") from error
        self._pin_revision()

    def find(self, file: str) -> Path | None:
        hub = _hub()
        try:
            return Path(hub.hf_hub_download(self.name, file, revision=self.revision))
        except hub.errors.EntryNotFoundError as error:
            # A mirror's plain 404 comes wrapped, as a lost connection does.
            response = getattr(error, "response", getattr(error.__cause__, "response", None))
            if response is None or response.status_code != 404:
                raise
            return None
