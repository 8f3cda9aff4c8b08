"""Find the audio files in a directory."""

from pathlib import Path

from joint.errors import JointError

_SUFFIXES = (
    ".3gp .aac .aif .aiff .amr .au .avi .caf .flac .m4a .m4b .mka .mkv .mov .mp3 .mp4 .mpeg .mpg .mpga "
    ".oga .ogg .opus .sph .wav .webm .wma"
)


def find_audio_files(directory: Path) -> list[Path]:
    """Return the sorted audio files at any depth in `directory`, except hidden ones. Raise if there are none."""
    suffixes = _SUFFIXES.split()
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    ]
    if not paths:
        raise JointError(f"{directory}: no recordings in this directory")
    return paths
