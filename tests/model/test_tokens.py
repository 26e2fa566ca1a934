import base64
import gzip
import hashlib
import random

import msgspec
import tiktoken

from memstore.model import tokens


def test_the_shipped_encoding_is_tiktokens(tmp_path, monkeypatch):
    listed = msgspec.msgpack.decode(gzip.decompress(tokens.VOCABULARY.read_bytes()))
    original = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in enumerate(listed))
    assert hashlib.sha256(original).hexdigest() == "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
    # With the file in its cache, under the SHA-1 of its URL, tiktoken downloads nothing.
    (tmp_path / "fb374d419588a4632f3f557e76b4b70aebbca790").write_bytes(original)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    theirs, sample = tiktoken.get_encoding("o200k_base"), "It's 12345 ÄPFEL,\r\n\tcamelCase 记忆 🧠 <|endoftext|>"
    assert theirs._pat_str == tokens.PATTERN
    chance = random.Random(0)
    for text in [sample, *("".join(chance.choices(sample + "   \n/\u0301", k=60)) for _ in range(500))]:
        assert tokens.encoding().encode_ordinary(text) == theirs.encode_ordinary(text)


def test_counting_in_slices_never_counts_too_few():
    text = "a line of ordinary words\n" * 20_000
    assert 0 <= tokens.count_tokens(text) - len(tokens.encoding().encode_ordinary(text)) < 50
    assert tokens.count_tokens(" " * 1_000_000) > 0
