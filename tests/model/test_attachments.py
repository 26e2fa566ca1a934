import base64
import io
import random
import struct
import wave
import zlib

import pypdf
import pytest

from memstore.model.messages import parse
from tests.support.messages import user

NOISE = random.Random(0).randbytes(480_000)


def encoded(content):
    return base64.b64encode(content).decode()


def png(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return encoded(
        b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header)) + NOISE
    )


def pdf(pages):
    writer = pypdf.PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(600, 800)
    writer.add_attachment("scan", NOISE)
    writer.write(file := io.BytesIO())
    return encoded(file.getvalue())


def wav():
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 24_000, 0, "NONE", ""))
        writer.writeframes(NOISE)  # ten seconds
    return encoded(file.getvalue())


def claudes(kind, data):
    return {"type": kind, "source": {"type": "base64", "media_type": "any/kind", "data": data}}


def chats(data, **fields):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}", **fields}}


BLOCKS = {
    "an icon": (claudes("image", png(56, 57)), 6),
    "a screen": (claudes("image", png(1920, 1080)), 69 * 39),
    "a photograph": (claudes("image", png(6000, 4000)), 4784),
    "an icon for OpenAI": (chats(png(56, 56)), 255),
    "a photograph for OpenAI": (chats(png(6000, 4000)), 1600),
    "at low detail": (chats(png(6000, 4000), detail="low"), 85),
    "at its own size": (chats(png(1920, 1080), detail="original"), 69 * 39),
    "a link": ({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}, 1600),
    "no image": (claudes("image", "nöt base64"), 1600),
    "a scanned page": (claudes("document", pdf(1)), 2500),
    "a report": ({"type": "input_file", "filename": "a.pdf", "file_data": f"data:a/pdf;base64,{pdf(30)}"}, 75_000),
    "a chat's file": ({"type": "file", "file": {"filename": "a.pdf", "file_data": pdf(2)}}, 5000),
    "Gemini's file": ({"inline_data": {"mime_type": "application/pdf", "data": pdf(2)}}, 5000),
    "a broken PDF": (claudes("document", encoded(b"%PDF-1.4" + NOISE[8:])), 32_000),
    "speech": ({"type": "input_audio", "input_audio": {"format": "wav", "data": wav()}}, 320),
    "unknown bytes": ({"type": "input_audio", "input_audio": {"format": "wav", "data": encoded(NOISE)}}, 32_000),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_an_attachment_counts_as_it_is_billed(name):
    block, tokens = BLOCKS[name]
    assert [item.tokens for item in parse(user([block])).media] == [tokens]


def test_a_scan_of_one_page_is_sent(session):
    session.log(message := user([claudes("document", pdf(1)), {"type": "text", "text": "What is the total?"}]))
    assert (
        session.context(8000, format="anthropic").messages[0]["content"][0]["source"] == message["content"][0]["source"]
    )


def test_a_deferred_tool_takes_no_room(session):
    session.log(user("Go."))
    tool = {"type": "function", "name": "crm", "description": "word " * 500}
    deferred = tool | {"defer_loading": True}

    def cost(*tools):
        return session.context(8000, format="responses", tools=tools).tokens - session.context(8000).tokens

    assert cost(deferred) == 0 and cost(tool, deferred) == cost(tool) > 500
    assert 0 < cost({"type": "namespace", "name": "all", "tools": [deferred]}) < 30
