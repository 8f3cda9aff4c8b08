"""All downloads from the Hugging Face hub, with verification and repair of its local cache."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from joint.environment import clamp_hub_timeouts
from joint.errors import JointError
from joint.integrity import verify_file

log = logging.getLogger(__name__)

_DIGEST_PATTERN = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_REPOSITORY_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\w[\w./-]*)?", re.ASCII)


def is_repository_id(name: str) -> bool:
    """Whether `name` is `ORG/NAME` or `ORG/NAME@REVISION`, and not a path in a local directory `ORG`.

    So a mistyped path such as `exp/mien` never loads a stranger's repository.
    """
    return bool(_REPOSITORY_PATTERN.fullmatch(name)) and not os.path.isdir(name.partition("/")[0])


def fetch_repository(name: str, marker_filename: str, is_needed: Callable[[str], bool]) -> Path:
    """Return a directory with the files of `name`, which is `ORG/NAME[@REVISION]`, whose path `is_needed`.

    A repository without `marker_filename` is refused before any download. A branch is resolved on every call,
    or from the cache if the hub cannot be reached.
    """
    repo_id, _, revision = name.partition("@")
    with _convert_errors(name):
        from huggingface_hub import errors, hf_hub_download

        try:
            commit = Path(hf_hub_download(repo_id, marker_filename, revision=revision or None)).parent.name
        except errors.RemoteEntryNotFoundError:
            raise LookupError(f"{marker_filename} not found in the repository") from None
        snapshot = _Snapshot(repo_id, commit)
        if not snapshot.read_file_sizes():
            snapshot.download([marker_filename], commit, force=False)  # caches the tree listing
        filenames = dict.fromkeys([marker_filename, *filter(is_needed, snapshot.read_file_sizes())])
        return snapshot.repair([*filenames], (), force_verify=False)


def fetch_snapshot(
    repo_id: str,
    filenames: Sequence[str],
    revision: str | None = None,
    optional_filenames: Sequence[str] = (),
    force_verify: bool = False,
) -> Path:
    """Return the directory of `repo_id` at `revision`, with intact `filenames` and existing `optional_filenames`.

    Only missing or corrupt files cause a request. `force_verify` hashes unmodified files too.
    """
    with _convert_errors(repo_id):
        return _Snapshot(repo_id, revision).repair(filenames, optional_filenames, force_verify)


@contextmanager
def _convert_errors(repo_id: str) -> Iterator[None]:
    """Prepare the client's timeouts, and raise any failure as a one-line `JointError`."""
    clamp_hub_timeouts()
    try:
        yield
    except Exception as error:  # huggingface_hub, httpx and the OS share no narrower base class
        raise JointError(f"cannot fetch {repo_id}: {_describe_error(error)}") from error


class _Snapshot:
    """One revision of a repository in the local cache."""

    def __init__(self, repo_id: str, revision: str | None) -> None:
        self.repo_id, self.revision = repo_id, revision

    def repair(self, required: Sequence[str], optional: Sequence[str], force_verify: bool) -> Path:
        """Download the missing or corrupt `required` and `optional` files, and return the snapshot directory."""
        sizes = self.read_file_sizes()
        filenames = [*required, *(name for name in optional if not sizes or name in sizes)]
        if self._find_missing(filenames) or (force_verify and not sizes):
            self.download(filenames, self.revision, force=False)
        if missing := self._find_missing(required):
            # Without `force` and a cached tree listing, the client ignores a failed request.
            self.download(missing, self.revision, force=True)
        if missing := self._find_missing(required):
            raise LookupError(f"{', '.join(missing)} not found in the repository")
        directory = Path(str(self._find_path(required[0]))).parents[required[0].count("/")]
        if corrupt := self._find_corrupt(filenames, force_verify):
            self.download(corrupt, directory.name, force=True)
            if corrupt := self._find_corrupt(corrupt, force_verify=False):
                raise ValueError(f"checksum mismatch in the download of {', '.join(corrupt)}")
        return directory

    def _find_path(self, filename: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.repo_id, filename, revision=self.revision)
        return Path(path) if isinstance(path, str) else None

    def _find_missing(self, filenames: Sequence[str]) -> list[str]:
        return [name for name in filenames if not self._find_path(name)]

    def _find_corrupt(self, filenames: Sequence[str], force_verify: bool) -> list[str]:
        sizes = self.read_file_sizes()
        return [
            name
            for name in filenames
            if (path := self._find_path(name)) and not _is_intact(path, sizes.get(name), force_verify)
        ]

    def read_file_sizes(self) -> dict[str, int]:
        """The size of each file in the repository. Empty if no tree listing is cached."""
        from huggingface_hub import errors, get_cached_repo_tree

        try:
            return {file.path: file.size for file in get_cached_repo_tree(self.repo_id, revision=self.revision)}
        except errors.CachedRepoTreeNotFoundError:
            return {}

    def download(self, filenames: Sequence[str], revision: str | None, force: bool) -> None:
        """Download `filenames` at `revision`; with `force`, also those in the cache."""
        from huggingface_hub import is_offline_mode, snapshot_download

        if not is_offline_mode():
            log.info("fetching %s from %s", ", ".join(filenames), self.repo_id)
        snapshot_download(self.repo_id, revision=revision, allow_patterns=[*filenames], force_download=force)


def _is_intact(path: Path, expected_size: int | None, force_verify: bool) -> bool:
    """`path` links to a blob that is named by its digest. A cache without symlinks has only sizes."""
    if path.is_symlink() and _DIGEST_PATTERN.fullmatch(digest := path.readlink().name):
        stamp_path = user_cache_path("joint") / "hub" / f"{digest}.stamp"
        return verify_file(path, digest, stamp_path, force_verify)
    return expected_size in (None, path.stat().st_size)


def _describe_error(error: BaseException) -> str:
    """The cause in one line. The client wraps most causes in a generic "check your connection" error."""
    import httpx2
    from huggingface_hub import constants, errors

    match error:
        case errors.OfflineModeIsEnabled():
            return (
                "files are missing or corrupt in the cache, and offline mode is on: "
                "unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE, and run `joint fetch`"
            )
        case errors.GatedRepoError():
            return "the repository is gated: request access on the hub, and set HF_TOKEN"
        case errors.RevisionNotFoundError():
            return "the revision does not exist (HTTP 404)"
        case errors.RepositoryNotFoundError():
            status_code = error.response.status_code
            return f"the repository does not exist, or is private and needs HF_TOKEN (HTTP {status_code})"
        case errors.HfHubHTTPError():
            url = error.response.url.copy_with(query=None)  # the query may hold a signature
            return f"HTTP {error.response.status_code} {error.response.reason_phrase} from {url}"
        case httpx2.TransportError():
            return f"the connection to {constants.ENDPOINT} failed: {type(error).__name__}: {error}"
        case OSError(strerror=str(reason)):
            return f"{error.filename or constants.HF_HUB_CACHE}: {reason}"
    if error.__cause__:
        return _describe_error(error.__cause__)
    return " ".join(str(error).split()) or type(error).__name__
