"""The kinds of text that commands carry."""

from typing import Annotated, Final

from msgspec import Meta

from dueline_topics.limits import ID_CHARS_MAX, NAME_CHARS_MAX, TAG_CHARS_MAX, TAGS_MAX

# In Python, `$` alone also matches before a final newline.
END: Final = r"$(?!\n)"

TaskId = Annotated[
    str,
    Meta(
        max_length=ID_CHARS_MAX,
        pattern=rf"^(?!\.\.?$)[^/\x00-\x1f\x7f-\x9f]+{END}",
        description=f"text of 1 to {ID_CHARS_MAX} characters, with no control character or '/', and not '.' or '..'",
    ),
]
Name = Annotated[
    str,
    Meta(
        max_length=NAME_CHARS_MAX,
        pattern=rf"^[A-Za-z0-9_-]+{END}",
        description=f"1 to {NAME_CHARS_MAX} ASCII letters, digits, '-' or '_'",
    ),
]
Label = Annotated[
    str, Meta(min_length=1, max_length=ID_CHARS_MAX, description=f"text of 1 to {ID_CHARS_MAX} characters")
]
TagValue = Annotated[
    str,
    Meta(
        max_length=TAG_CHARS_MAX,
        pattern=rf"^[^\x00-\x1f\x7f-\x9f]+{END}",
        description=f"text of 1 to {TAG_CHARS_MAX} characters, with no control character",
    ),
]
Tags = Annotated[
    dict[Name, TagValue],
    Meta(
        max_length=TAGS_MAX,
        description=f"an object of up to {TAGS_MAX} names, each of ASCII letters, digits, '-' or '_', "
        f"and with a string of 1 to {TAG_CHARS_MAX} characters",
    ),
]
