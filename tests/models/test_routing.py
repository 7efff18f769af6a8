"""The rules for handing a text between tokenizers, on scripted tokens."""

import pytest
import tiny

import wmbench
from wmbench.models.routing import Draft, Drawn
from wmbench.models.tokenizer import Tokenizer
from wmbench.models.vocabulary import Vocabulary, vocabulary_of

HARD = " naïve 東京 🙂 3,141.59 isn't\n\nover ▁ <|end|> e\u0301"
BYTES = [bytes([byte]) for byte in range(256)]


class Toy(Vocabulary):
    """Every byte, and a few longer pieces. It spells by longest match."""

    def __init__(self, *pieces, base=BYTES):
        self.pieces = dict(
            enumerate([*base, *(p.encode() if isinstance(p, str) else p for p in pieces)])
        )
        self.ids = {piece: token for token, piece in self.pieces.items()}
        self._longest = max(map(len, self.ids))
        self.tokenizer = type("Unhelpful", (), {"spell": staticmethod(lambda text: ())})


def write(vocabularies, pieces, block=None, writer=0):
    draft = Draft(2, [0, 1], vocabularies, block)
    for piece in pieces:
        piece = piece.encode() if isinstance(piece, str) else piece
        draft.add(Drawn(vocabularies[writer].ids[piece], writer))
        assert len({v.bytes_of(ids) for v, ids in zip(vocabularies, draft.ids, strict=True)}) == 1
    return draft, vocabularies[0].bytes_of(draft.ids[0]).decode()


RICH = Toy(" the", " inter", "national", " don", "'t", "' ", " 3", "141", ". ", b" \xe6\x9d", "。")
POOR = Toy(" the", "national", " 3")


@pytest.mark.parametrize(
    ("pieces", "committed", "routed"),
    [
        ([" the"], " the", 0),
        ([" inter", "national"], "", 0),
        ([" inter", "national", " the"], " international", 2),
        ([" inter", "!"], " inter", 1),
        ([" 3", ",", "141", ".", "5", "9", " the"], " 3,141.59", 6),
        ([" ", "3", " the"], " 3", 2),
        ([" 3", "."], "", 0),
        ([" 3", ".", " the"], " 3", 1),
        ([" 3", ". "], " 3", 1),
        ([" don", "'t", " the"], " don't", 2),
        ([" don", "'", "t", "."], " don't", 3),
        ([" don", "' "], " don", 1),
        ([b" \xe6\x9d", b"\xb1", "。"], " 東", 2),
        ([b" \xe6\x9d", b"\xb1", b"\xe3", b"\x80"], "", 0),
        ([b" \xe6\x9d", b"\xb1", b"\xe3", b"\x80", b"\x82"], " 東", 2),
    ],
)
def test_a_span_ends_with_its_word_and_the_look_ahead_is_dropped(pieces, committed, routed):
    draft, text = write([RICH, POOR], pieces)
    assert (text, draft.routed) == (committed, routed)
    assert bool(draft.span) == (not committed)


def test_a_span_is_finished_by_the_providers_on_its_model():
    draft = Draft(2, [0, 1, 0, 1], [RICH, POOR])
    assert [draft.next_provider(u) for u in (0.1, 0.3, 0.6, 0.9)] == [0, 1, 2, 3]
    draft.add(Drawn(RICH.ids[b" inter"], 2))
    assert [draft.next_provider(u) for u in (0.1, 0.3, 0.6, 0.9)] == [0, 0, 2, 2]


def test_at_its_cap_a_span_drops_an_unfinished_character():
    _, text = write([RICH, POOR], [bytes([byte]) for byte in ("東" * 11).encode()][:32])
    assert text == "東" * 10


@pytest.mark.parametrize("pieces", [[b"\xff"], [b"\xb1"], [b" \xe6\x9d", " the"]])
def test_a_span_that_can_never_be_text_is_discarded_and_counted(pieces):
    draft, text = write([RICH, POOR], [*pieces, " the"])
    assert (text, draft.discarded, draft.discards_in_a_row) == (" the", 1, 0)


def test_a_span_that_another_model_cannot_spell_is_discarded():
    draft, text = write([RICH, Toy(base=BYTES[1:])], [b"\0", " the"])
    assert (text, draft.discarded) == ("", 1)


def test_a_block_ends_only_with_a_character_and_others_read_a_cut_word_whole():
    whole = Toy(" international")
    draft, text = write([RICH, whole], [" inter", "national", b" \xe6\x9d", b"\xb1"], block=1)
    assert text == " international 東"
    assert whole.pieces[draft.ids[1][0]] == b" international"


def real(name):
    return pytest.param(lambda: wmbench.load_model(name).tokenizer, marks=pytest.mark.hub, id=name)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Tokenizer(tiny.sentencepiece_tokenizer()),
        real("distilbert/distilgpt2"),
        real("HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
@pytest.mark.parametrize("writer", [0, 1])
@pytest.mark.parametrize("block", [None, 3])
def test_real_vocabularies_spell_the_same_bytes_after_every_commit(make, writer, block):
    words = [make(), Tokenizer(tiny.tokenizer())]
    vocabularies = list(map(vocabulary_of, words))
    own, text = vocabularies[writer], HARD.replace("▁", "_")
    tokens = own.spell(text.encode())
    draft = Draft(2, [0, 1], vocabularies, block)
    while (place := len(draft.response(writer))) < len(tokens):
        draft.add(Drawn(tokens[place], writer))
        # By each tokenizer's own decoder, not by our table of bytes.
        (spelt,) = {w.decode_continuation(ids) for w, ids in zip(words, draft.ids, strict=True)}
        assert text.startswith(spelt)
    draft.close_span()
    assert [w.decode_continuation(i) for w, i in zip(words, draft.ids, strict=True)] == [text] * 2


def test_the_character_that_sentencepiece_uses_for_a_space_stays_itself():
    words = Tokenizer(tiny.sentencepiece_tokenizer())
    assert words.decode_continuation(vocabulary_of(words).spell(HARD.encode())) == HARD


def test_a_tokenizer_that_loses_text_is_refused():
    with pytest.raises(wmbench.InputError, match="byte for byte"):
        vocabulary_of(Tokenizer(tiny.word_tokenizer()))
