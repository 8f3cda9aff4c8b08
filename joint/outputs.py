"""The rule for outputs: no input is overwritten, and other content is replaced only with `overwrite`."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from joint.errors import JointError
from joint.files import StrPath, convert_write_errors, is_stream, reserve_temporary_path, write_atomically
from joint.signals import defer_signals

File = StrPath | IO[Any]
Content = bytes | Path | None  # the data, a staged file that holds it, or None to delete the output

_MODEL_SUFFIXES = (".arpa", ".json", ".jsonl", ".onnx", ".safetensors", ".weights", ".yaml")


def check_not_inputs(outputs: Iterable[File], inputs: Iterable[File]) -> None:
    """Raise if one of `outputs` is the same regular file as one of `inputs`, by device and inode."""
    existing_outputs = {file_id: output for output in outputs if (file_id := _get_file_id(output))}
    for file in inputs if existing_outputs else ():
        if (file_id := _get_file_id(file)) and (output := existing_outputs.get(file_id)):
            output_name = output if isinstance(output, str | os.PathLike) else "standard output"
            input_name = file if isinstance(file, str | os.PathLike) else "<stdin>"
            raise JointError(f"{output_name} is the same file as the input {input_name}: use another output")


def check_replaceable(contents: Mapping[Path, Content], overwrite: bool) -> None:
    """Without `overwrite`, raise if a path in `contents` exists with other content."""
    for path, content in () if overwrite else contents.items():
        if is_regular_file(path) and not _has_content(path, content):
            reason = "and would be deleted" if content is None else "with other content"
            raise JointError(f"{path} already exists {reason}: pass --overwrite, or use another output")


def write_files(contents: Mapping[Path, Content], overwrite: bool) -> None:
    """Write all `contents` or none: renaming starts after the last write. `overwrite` allows replacing content."""
    check_replaceable(contents, overwrite)
    with ExitStack() as stack:
        for path, content in contents.items():
            if content is None or _has_content(path, content):
                continue
            if is_stream(path):  # a FIFO can block, so it is written while signals are still delivered
                with write_atomically(path) as partial:
                    partial.write_bytes(_read_content(content))
            else:
                stack.enter_context(write_atomically(path)).write_bytes(_read_content(content))
        with defer_signals():
            stack.close()
            for path, content in contents.items():
                if content is None:
                    path.unlink(missing_ok=True)


@contextmanager
def stage_output(target: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory `target`, or else beside it. Errors name `target` instead."""
    parent = target if target.is_dir() else target.parent
    with convert_write_errors(target), reserve_temporary_path(parent) as staged:
        try:
            yield staged
        except JointError as error:
            raise JointError(str(error).replace(str(staged), str(target))) from None


def list_staged_files(staged: Path, target: Path) -> dict[Path, Content]:
    """Map the path in `target` of each file below the directory `staged` to that file."""
    return {target / path.relative_to(staged): path for path in sorted(staged.rglob("*")) if path.is_file()}


def list_model_files(directory: Path) -> list[Path]:
    """Return the files of the model, bundle or vocoder in `directory`, without unrelated files."""
    paths = [*directory.glob("*"), *directory.glob("vocoders/*/*"), *directory.glob("encoders/*/*")]
    paths += directory.glob("calibration/*")
    return [path for path in paths if path.suffix in _MODEL_SUFFIXES]


def is_regular_file(path: Path) -> bool:
    """Whether `path` is an existing file, and not a link to a file descriptor."""
    return os.path.isfile(path) and not is_stream(path)


def _has_content(path: Path, content: Content) -> bool:
    return content is not None and is_regular_file(path) and path.read_bytes() == _read_content(content)


def _read_content(content: bytes | Path) -> bytes:
    return content.read_bytes() if isinstance(content, Path) else content


def _get_file_id(file: File) -> tuple[int, int] | None:
    try:
        # `realpath` also resolves `missing/../name`, as `write_atomically` does.
        status = os.stat(os.path.realpath(file) if isinstance(file, str | os.PathLike) else file.fileno())
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
