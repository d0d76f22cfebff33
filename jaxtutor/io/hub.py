"""Finds the files of a pretrained model: in a folder, on the Hugging Face hub, or in its cache."""

import os
import re
from pathlib import Path

# The HTTP statuses that mean "there is no such file". A mirror of the hub may give any of them.
_NOT_FOUND_STATUSES = (400, 401, 403, 404)
_COMMIT_HASH = re.compile(r"[0-9a-f]{40}")


class PretrainedFiles:
    """The files of one pretrained model, which are downloaded when they are asked for.

    All the files come from one commit, even if the branch moves between two downloads.

    Attributes:
        source: The model's name on the hub, or the path of its folder.
        revision: The branch, tag or commit on the hub. None means the main branch.
        is_folder: Whether the source is a folder.
        is_offline: Whether the model is read from the cache, because the hub does not answer.
    """

    def __init__(self, source: str | os.PathLike[str], revision: str | None = None) -> None:
        self.source = source
        self.revision = revision
        self._commit: str | None = None  # the first download sets it
        self._folder = Path(source).expanduser()
        self.is_folder = self._folder.is_dir()
        if not self.is_folder and self._is_meant_as_path():
            hint = " For a file from jt.save, use jt.load." if self._folder.is_file() else ""
            raise FileNotFoundError(
                f"{self._folder} is not a folder. Give the one that holds config.json.{hint}"
            )
        if revision is not None:
            self._check_revision(revision)
        # This is decided once for all files. Otherwise the hub's library would retry for half a
        # minute for each optional file that is not in the cache.
        self.is_offline = not self.is_folder and _is_cached_and_hub_is_down(str(source), revision)

    def get(self, name: str) -> Path:
        """Returns the path of one of the model's files, and downloads that file if necessary.

        Raises:
            FileNotFoundError: The model has no such file.
            ConnectionError: The hub did not give the file, and it is not in the cache.
        """
        if not self.is_folder:
            return self._download(name)
        path = self._folder / name
        if not path.is_file():
            message = f"The folder {self._folder} has no {name}."
            weights = self._folder / "model.safetensors"
            if name == "config.json" and weights.is_file():
                message += f" If jt.save or `jaxtutor train` wrote {weights}, give that to jt.load."
            raise FileNotFoundError(message)
        return path

    def get_optional(self, name: str) -> Path | None:
        """Returns the path of a file as `get` does, or None if the model has no such file.

        If the hub answered earlier and fails now, that is still an error, since the file may exist.
        """
        try:
            return self.get(name)
        except FileNotFoundError:
            return None
        except ConnectionError as error:
            hub_error = error.__cause__
            request_error = hub_error.__cause__ if hub_error else None
            if self.is_offline or request_error is None or _means_not_found(request_error):
                return None
            raise

    def is_same_as_on_main(self, name: str) -> bool:
        """Returns whether the hub says that the main branch has this very file too."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        if self.is_folder or self.is_offline:
            return False
        revisions = (self._commit or self.revision, "main")
        urls = [hf_hub_url(str(self.source), name, revision=revision) for revision in revisions]
        try:
            own_hash, main_hash = [get_hf_file_metadata(url).etag for url in urls]
        except Exception:  # the main branch has no such file, or the hub does not answer
            return False
        return own_hash is not None and own_hash == main_hash

    def _check_revision(self, revision: str) -> None:
        if self.is_folder:
            raise ValueError(
                f"{self._folder} is a folder, so it has no revision {revision!r}. Leave out "
                "revision=, or give the model's name on the hub."
            )
        # The cache uses a revision as a relative path. No name in Git has these parts.
        if not isinstance(revision, str) or {"", ".", ".."} & set(re.split(r"[/\\]", revision)):
            raise ValueError(
                f"revision is a branch, a tag or a commit, such as 'step1000', not {revision!r}."
            )

    def _is_meant_as_path(self) -> bool:
        """Returns whether the source looks like a path, and not like a name on the hub."""
        if not isinstance(self.source, str) or self.source.startswith("."):
            return True
        return self._folder.exists() or bool(self._folder.anchor)

    def _download(self, name: str) -> Path:
        from huggingface_hub import errors, hf_hub_download

        source = str(self.source)
        revision = self._commit or self.revision
        at_revision = "" if self.revision is None else f" at the revision {self.revision!r}"
        try:
            if self.is_offline:
                path = Path(hf_hub_download(source, name, revision=revision, local_files_only=True))
            else:
                path = Path(hf_hub_download(source, name, revision=revision))
        except errors.LocalEntryNotFoundError as error:
            raise ConnectionError(
                f"Could not get {name} of {source!r}{at_revision}: the hub is out of reach or "
                "refused it, and it is not in the cache. Check the name and the network, or give "
                "its folder."
            ) from error
        except errors.RevisionNotFoundError as error:
            raise FileNotFoundError(
                f"{source!r} has no revision {revision or 'main'!r}. Its page on the hub lists its "
                "branches and tags, under Files."
            ) from error
        except (errors.HFValidationError, errors.HfHubHTTPError) as error:
            raise FileNotFoundError(
                f"{source!r} is not a folder, and the hub gave no {name} for it{at_revision}: "
                f"{error}"
            ) from error
        if _COMMIT_HASH.fullmatch(path.parent.name):  # the cache has a folder for each commit
            self._commit = path.parent.name
        return path


def _is_cached_and_hub_is_down(model_name: str, revision: str | None) -> bool:
    """Returns whether a model is in the cache, and a single request to the hub gets no answer."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    try:
        cached_names = [
            name
            for name in ("config.json", "adapter_config.json")
            if isinstance(try_to_load_from_cache(model_name, name, revision=revision), str)
        ]
    except errors.HFValidationError:  # the download will say what is wrong with the name
        return False
    if not cached_names:
        return False
    try:
        get_hf_file_metadata(hf_hub_url(model_name, cached_names[0], revision=revision))
    except Exception as error:  # the type depends on the HTTP library that huggingface_hub uses
        return not _means_not_found(error)
    return False


def _means_not_found(error: BaseException) -> bool:
    """Returns whether an error is the hub's answer that it has no such file."""
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None) in _NOT_FOUND_STATUSES
