"""Non-speech tags in transcripts."""

import re

_TAG = re.compile(
    r"""
    [\[［] [^\[\]［］]{0,200} [\]］] (?!\()         # [NOISE], [door slams], but no Markdown link
    | [<＜] [/|]? [^\W\d] [\w /|-]{0,60} [>＞]      # <UNK>, </s>, <no speech>
    | \{ [^\W\d] [\w -]{0,60} \}                   # {BREATH}
    | \+\+ \w{1,60} \+\+                           # ++NOISE++
    | \(\( \s? \)\)                                # unintelligible speech in LDC transcripts
    | (?<!\S) (?: !SIL | \(?%HESITATION\)? ) (?!\S)
    """,
    re.VERBOSE | re.IGNORECASE,
)


def remove_tags(text: str) -> str:
    """Return `text` without its non-speech tags.

    >>> remove_tags("[NOISE] turn <unk> left")
    'turn left'
    """
    untagged, tag_count = _TAG.subn(" ", text)
    return " ".join(untagged.split()) if tag_count else text
