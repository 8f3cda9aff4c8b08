"""Resumable archive downloads with checksum verification, and archive extraction."""

import hashlib
import tarfile
import urllib.request
import zipfile
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.parse import urlsplit

from tqdm import tqdm

from joint.errors import JointError

_CHUNK_BYTES, _TIMEOUT_SECONDS = 1 << 20, 60


class Archive(NamedTuple):
    """The URL and checksum of a corpus archive."""

    url: str
    checksum: str  # such as "sha256:f962..."


def download_archive(archive: Archive, directory: Path) -> Path:
    """Download `archive` into `directory` and return its path. The name ends in .part until the checksum matches."""
    path = directory / Path(urlsplit(archive.url).path).name
    algorithm, _, expected = archive.checksum.partition(":")
    if algorithm not in hashlib.algorithms_guaranteed:
        raise JointError(f"the checksum {archive.checksum!r} must look like sha256:HEX or md5:HEX")
    if path.exists():
        return path
    directory.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f"{path.name}.part")
    try:
        _resume_download(archive.url, partial_path)
    except (OSError, HTTPException, ValueError) as error:
        raise JointError(f"{archive.url}: {error}; run again to resume, or give a local copy with --corpus") from None
    with partial_path.open("rb") as file:
        actual = hashlib.file_digest(file, algorithm).hexdigest()
    if actual != expected.lower():
        partial_path.unlink()
        raise JointError(f"{archive.url}: its {algorithm} is {actual}, not {expected}; the download is removed")
    return partial_path.replace(path)


def extract_archive(path: Path, directory: Path) -> None:
    """Extract the zip or tar file `path`. No member is written outside `directory`."""
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zip_file:
                zip_file.extractall(directory)
        else:
            with tarfile.open(path) as tar:
                tar.extractall(directory, filter="data")
    except (zipfile.BadZipFile, tarfile.TarError, EOFError) as error:
        raise JointError(f"{path}: cannot unpack it: {str(error).splitlines()[0]}") from None


def find_corpus_root(directory: Path, name: str) -> Path:
    """Return the absolute path of an archive's top-level directory `name`: in `directory`, or else `directory`."""
    return (directory / name if (directory / name).is_dir() else directory).resolve()


def _resume_download(url: str, partial_path: Path) -> None:
    offset = partial_path.stat().st_size if partial_path.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={offset}-"} if offset else {})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # the file is already complete
            return
        raise
    offset *= response.status == HTTPStatus.PARTIAL_CONTENT
    size = offset + int(response.headers.get("Content-Length", 0))
    bar = tqdm(desc=partial_path.stem, total=size or None, initial=offset, unit="B", unit_scale=True, disable=None)
    with response, bar, partial_path.open("ab" if offset else "wb") as file:
        while chunk := response.read1(_CHUNK_BYTES):
            bar.update(file.write(chunk))
        if file.tell() < size:
            raise ConnectionError(f"the connection ended after {file.tell()} of {size} bytes")
