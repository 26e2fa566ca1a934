import gzip

import tiktoken

from memstore.model import tokens


def test_the_shipped_encoding_is_tiktokens(tmp_path, monkeypatch):
    # With the file in its cache, under the SHA-1 of its URL, tiktoken downloads nothing.
    (tmp_path / "fb374d419588a4632f3f557e76b4b70aebbca790").write_bytes(gzip.decompress(tokens.VOCABULARY.read_bytes()))
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    theirs, sample = tiktoken.get_encoding("o200k_base"), "It's 12345 ÄPFEL,\r\n\tcamelCase 记忆 🧠 <|endoftext|>"
    assert theirs._pat_str == tokens.PATTERN
    assert tokens.encoding().encode_ordinary(sample) == theirs.encode_ordinary(sample)


def test_counting_many_at_once_is_exact():
    texts = ["er  ", "ering", "", "  ", "\n", "<|endoftext|>", tokens._SEPARATOR, "<|next|>", "记忆", " " * 300_000]
    assert tokens.count_each(texts) == {text: tokens.count_tokens(text) for text in texts}


def test_counting_in_slices_never_counts_too_few():
    text = "a line of ordinary words\n" * 20_000
    assert 0 <= tokens.count_tokens(text) - len(tokens.encoding().encode_ordinary(text)) < 50
    assert tokens.count_tokens(" " * 1_000_000) > 0
