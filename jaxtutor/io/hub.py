"""Finds the files of a pretrained model, in a folder, on the Hugging Face hub or in its cache."""

import os
from pathlib import Path

Source = str | os.PathLike[str]

_REFUSALS = (400, 401, 403, 404)  # a mirror may give any of these for a file that is not there


class CheckpointFiles:
    """The files of one model. Whether the hub is in reach is decided once, for all of them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._folder = folder = Path(source).expanduser()
        self.is_folder = folder.is_dir()
        is_path = not isinstance(source, str) or source.startswith(".")
        if not self.is_folder and (is_path or folder.exists() or folder.anchor):
            hint = " For a file from jt.save, use jt.load." if folder.is_file() else ""
            raise FileNotFoundError(
                f"{folder} is not a folder. Give the one that holds config.json.{hint}"
            )
        # The hub's library retries for half a minute before it gives up on a file that is not
        # cached. That is too long for each file that a cached model merely might have.
        self.is_offline = not self.is_folder and _is_only_in_cache(str(source))

    def get(self, name: str) -> Path:
        """The path of a file, which is downloaded if need be."""
        if not self.is_folder:
            return self._download(name)
        if not (self._folder / name).is_file():
            raise FileNotFoundError(f"The folder {self._folder} has no {name}.")
        return self._folder / name

    def find(self, name: str) -> Path | None:
        """The path of a file that a model need not have, or None.

        A hub that fails halfway through is an error, since the file may be there.
        """
        try:
            return self.get(name)
        except FileNotFoundError:
            return None
        except ConnectionError as error:
            failure = error.__cause__ and error.__cause__.__cause__  # what the request raised
            if self.is_offline or failure is None or _is_refusal(failure):
                return None
            raise

    def _download(self, name: str) -> Path:
        from huggingface_hub import errors, hf_hub_download

        source = str(self.source)
        try:
            if self.is_offline:
                return Path(hf_hub_download(source, name, local_files_only=True))
            return Path(hf_hub_download(source, name))
        except errors.LocalEntryNotFoundError as error:
            raise ConnectionError(
                f"Could not get {name} of {source!r}: the hub is out of reach or refused it, and "
                "it is not in the cache. Check the name and the network, or give its folder."
            ) from error
        except (errors.HFValidationError, errors.HfHubHTTPError) as error:
            raise FileNotFoundError(
                f"{source!r} is not a folder, and the hub gave no {name} for it: {error}"
            ) from error


def _is_only_in_cache(name: str) -> bool:
    """Whether a model is in the cache, and the hub does not answer one request for it."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "config.json")
    except errors.HFValidationError:  # the download will say what is wrong with the name
        return False
    if not isinstance(cached, str):
        return False
    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"))
    except Exception as error:  # its classes vary with the HTTP library that the hub's one uses
        return not _is_refusal(error)
    return False


def _is_refusal(error: BaseException) -> bool:
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None) in _REFUSALS
