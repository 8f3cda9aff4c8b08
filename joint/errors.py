"""Exceptions for invalid input, which entry points report without a traceback."""

INSTALL_TRAIN_EXTRA = 'install the train extra, with `pip install -c constraints.txt ".[train]"` in the checkout'


class JointError(Exception):
    """Bad input or a missing resource. The message is one line and names the cause."""


class AudioError(JointError):
    """One recording is unusable. A batch may continue with the others."""


class AudioTooLongError(AudioError):
    """A recording exceeds a duration or size limit."""
