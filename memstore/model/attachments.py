"""What a provider bills for an attachment: an image by its size, a PDF by its pages and sound by its length."""

import binascii
import io
import math

IMAGE_TOKENS = 1600  # for one whose size is not known, and about the most that OpenAI bills
LOW_DETAIL_IMAGE_TOKENS = 85

_PATCH = 28  # pixels. Claude bills a token for each square of them.
_MOST_PATCHES = 4784
_ONE_TILE_TOKENS = 255  # the least that OpenAI bills at high detail
_PAGE_TOKENS = 2500  # Claude reads a page's text and its picture, for 1,600 to 2,500
_SECOND_TOKENS = 32
_CHARS_PER_TOKEN = 20  # of base64 that cannot be measured, such as a video's
_IMAGE_HEADER_CHARS = 400_000  # a photograph's size follows its thumbnail and colour profile


def image_tokens(data: str | None, is_full_size: bool) -> int:
    """`data` is base64 or a URL, which is never fetched. Unless it `is_full_size`, the provider scales it down."""
    if not (patches := _patches(_decoded((data or "")[:_IMAGE_HEADER_CHARS]))):
        return IMAGE_TOKENS
    return min(patches, _MOST_PATCHES) if is_full_size else min(max(patches, _ONE_TILE_TOKENS), IMAGE_TOKENS)


def file_tokens(data: str, is_sound: bool = False) -> int:
    """For base64 or a URL of any kind of file, which is told from its bytes."""
    content = _decoded(data)
    if b"%PDF-" in content[:1024]:
        tokens = _pages(content) * _PAGE_TOKENS
    elif patches := _patches(content):
        tokens = min(max(patches, _ONE_TILE_TOKENS), IMAGE_TOKENS)
    else:
        may_be_video = content[4:8] == b"ftyp" and not is_sound
        tokens = 0 if may_be_video else math.ceil(_seconds(content) * _SECOND_TOKENS)
    return tokens or max(IMAGE_TOKENS, len(data) // _CHARS_PER_TOKEN)


def _decoded(data: str) -> bytes:
    """Empty for a link, and for what is not base64. The data may have been cut anywhere."""
    header, comma, rest = data.partition(",")
    text = rest if comma and header.startswith("data:") else data
    if "://" in text[:12]:
        return b""
    try:
        text = "".join(text.split()).replace("-", "+").replace("_", "/")
        return binascii.a2b_base64(text[: len(text) // 4 * 4])
    except ValueError:
        return b""


# The three readers are slow to import, and each gives 0 for a file that it cannot read, whatever it raised.


def _patches(content: bytes) -> int:
    if not content:
        return 0
    import imagesize

    width, height = imagesize.get(io.BytesIO(content))  # -1 if it is no image
    return math.ceil(width / _PATCH) * math.ceil(height / _PATCH) if width > 0 and height > 0 else 0


def _pages(content: bytes) -> int:
    import pypdf

    try:
        return max(0, len(pypdf.PdfReader(io.BytesIO(content)).pages))
    except Exception:
        return 0


def _seconds(content: bytes) -> float:
    if not content:
        return 0
    import tinytag

    try:
        seconds = tinytag.TinyTag.get(file_obj=io.BytesIO(content), tags=False).duration or 0
    except Exception:
        return 0
    # A recording that was streamed has a header that claims nothing, or everything. Speech takes 500 bytes a second.
    return seconds if 0 < seconds <= len(content) / 500 else 0
